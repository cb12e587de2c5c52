# Falco reports only what a rule matches, with only the fields that the rule prints. These report what haltline needs.
- macro: haltline_watched
  condition: container.id != host  # narrow this to the agents' containers

- rule: haltline command
  desc: Every execution, for haltline.
  condition: evt.type in (execve, execveat) and evt.res = SUCCESS and haltline_watched
  output: >
    %evt.type %proc.cmdline %proc.cwd %proc.exepath %proc.pid %proc.ppid %user.uid %container.id %k8s.ns.name %k8s.pod.name
  priority: INFORMATIONAL

- rule: haltline file
  desc: Deletions and renames, for haltline.
  condition: evt.type in (unlink, unlinkat, rename, renameat, renameat2) and evt.res = SUCCESS and haltline_watched
  output: >
    %evt.type %fs.path.name %fs.path.source %fs.path.target %proc.exepath %proc.pid %container.id %k8s.ns.name %k8s.pod.name
  priority: INFORMATIONAL

- rule: haltline open
  desc: Files opened in home folders, for haltline.
  condition: >
    evt.type in (open, openat, openat2) and fd.typechar = f and evt.res = SUCCESS and haltline_watched
    and (fd.name startswith /home/ or fd.name startswith /root/ or fd.filename = .env)
  output: >
    %evt.type %fd.name %evt.is_open_write %proc.exepath %proc.pid %container.id %k8s.ns.name %k8s.pod.name
  priority: INFORMATIONAL

- rule: haltline connection
  desc: Outbound connections, for haltline.
  condition: evt.type = connect and fd.typechar in (4, 6) and haltline_watched
  output: >
    %evt.type %evt.res %fd.name %fd.l4proto %proc.exepath %proc.pid %container.id %k8s.ns.name %k8s.pod.name
  priority: INFORMATIONAL
