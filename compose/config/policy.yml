# Both engines read this file, and take up a change within seconds. See docs/reference/policy.md.
environments:
  dev:
    allowed_hosts: [git.example.com, packages.example.com]
