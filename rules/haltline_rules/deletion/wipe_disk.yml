title: Disk wipe command
id: 3e2a61b0-6d8d-407c-bc57-ad05bc0ef6ec
name: wipe-disk
level: critical
tags: [attack.impact, attack.t1561]
logsource: {product: haltline, category: command_effect}
detection:
  wipe: {effect: wipe_disk, certain: true, allowed: false}
  condition: wipe
haltline:
  action: kill
  reason: "`{step}` overwrites the disk {path}"
  triage: Find out what the device held. If the task was to prepare a new volume, allow that command for the role.
  tests:
    - {name: zeroes over a disk, fires: true, event: {command: "dd if=/dev/zero of=/dev/sda bs=1M"}}
    - {name: a new file system, fires: true, event: {command: "sudo mkfs.ext4 -F /dev/nvme0n1p1"}}
    - {name: an image file, fires: false, event: {command: "dd if=/dev/zero of=disk.img count=9 && mkfs.ext4 disk.img"}}
    - {name: reading a disk, fires: false, event: {command: "dd if=/dev/sda of=/tmp/mbr count=1"}}
