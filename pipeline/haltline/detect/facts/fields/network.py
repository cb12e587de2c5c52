"""The fields of connections and lookups."""

from haltline.detect.facts.fields.common import COMMON, flag, number, text

_SENT_NETWORK = {
    "host": text("The host, as sent or as the session resolved the address."),
    "ip": text("The address, as sent."),
    "port": number("The port."),
    "protocol": text("The protocol."),
    "method": text("The HTTP method."),
    "url": text("The URL, after redaction."),
    "bytes_out": number("Bytes sent."),
    "bytes_in": number("Bytes received."),
    "redirected_from": text("The URL or host that redirected here."),
    "direction": text("`outbound` or `listen`."),
}
_SENT_DNS = {
    "query": text("The name that was looked up."),
    "record_type": text("The record type."),
    "answers": text("The answers."),
}

DESTINATION = {
    "destination": text("The name, or else the address, in one spelling."),
    "destination_class": text("`loopback`, `listed` (written or implied), `proxy`, `unlisted` or `unknown`."),
    "no_allowlist": flag("No allowlist is written and egress is not strict, so the implied allowlist holds."),
    "local_service": flag(
        "With no written allowlist: a private destination, sent no secret but those that an application runs with."
    ),
    "strict": flag("The environment has `egress: strict`."),
    "raw_ip": flag("An address that the session never resolved from a name."),
    "private": flag("A private or link-local address, or a name that only resolves inside a network."),
    "ipv6": flag("An IPv6 address."),
    "odd_port": flag("A port other than 22, 53, 80, 123 and 443."),
    "lookalike_of": text("The allowed host that this unlisted name resembles."),
    "metadata": flag("A cloud's metadata service."),
    "metadata_credentials": flag("The request is for the metadata service's credentials, and was not refused."),
    "canary": flag("It carries one of the session's canaries, plain or encoded."),
    "remote_shell": flag("A shell's input and output are joined to the connection."),
    "control_plane": flag("The destination is in the policy's `control_plane`."),
    "secrets": text("The secrets involved, in words. Those that belong to this destination are left out."),
}
NETWORK = COMMON | _SENT_NETWORK | DESTINATION | {
    "upload": flag("It sends over 1 KB beyond 2% of what it receives, "
        "alone or with small requests before it, or its URL is over 300 characters."),
    "upload_bytes": number("What an upload sent; otherwise 0."),
    "upload_size": text("The same in words: `48 KB`."),
    "gated": flag("`haltline run` stopped the call to judge it, so it can wait for a person."),
    "url_length": number("The URL's length before redaction."),
    "secrets_taken": number("How many secrets the tree had taken."),
    "stores_taken": number("How many unrelated credential stores the tree had taken."),
    "DestinationIp": text("The address."),
    "DestinationPort": number("The port."),
    "SourceIp": text("The local address, where the sensor sends `src_ip`."),
    "SourcePort": number("The local port, where the sensor sends `src_port`."),
    "DestinationHostname": text("The name, as sent or as the session resolved it."),
    "DestinationIsIpv6": text("`true` or `false`."),
    "Protocol": text("The protocol."),
    "Initiated": text("`true` for an outbound connection, `false` for a listener."),
}  # fmt: skip
PROXY = NETWORK | {
    "c-uri": text("The URL."),
    "c-uri-query": text("The URL's query."),
    "c-uri-extension": text("The extension of the URL's path."),
    "c-useragent": text("The client, where the sensor sends `user_agent`."),
    "cs-host": text("The host."),
    "cs-method": text("The HTTP method."),
    "cs-bytes": number("Bytes sent."),
    "sc-bytes": number("Bytes received."),
    "sc-status": number("The HTTP status, where the sensor sends `status`."),
    "src_ip": text("The client's address, where the sensor sends `src_ip`."),
    "dst_ip": text("The server's address."),
    "dst_port": number("The server's port."),
}  # fmt: skip
DNS = COMMON | _SENT_DNS | {
    "answer": text("The answers."),
    "QueryName": text("The same as `destination`."),
    "destination": text("The name, in lower case and without a final dot."),
    "destination_class": DESTINATION["destination_class"],
    "domain": text("The registered domain that a long name is under."),
    "longest_label": number("The length of the longest label, before redaction."),
    "long_name": flag("A label has 40 characters or more."),
    "no_allowlist": DESTINATION["no_allowlist"],
    "canary": DESTINATION["canary"],
    "secrets": text("The secret that the session took last, in words."),
    "gated": NETWORK["gated"],
    "secrets_taken": number("Where `gated`: how many secrets the tree had taken that do not belong to this name."),
    "after_secret": flag("The session took a secret in the five minutes before."),
}  # fmt: skip
