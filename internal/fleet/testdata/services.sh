#!/bin/sh
# Starts sshd, munged and slurmd in a lab guest, and slurmctld on node1. What it writes stays in the guest's RAM.
# Usage: services.sh UNPACKED KEYS, where UNPACKED is the folder that `scripts/deps full` fills.
set -eu
unpacked=$1 keys=$2

for folder in usr/bin usr/sbin usr/lib; do
	[ ! -d "$unpacked/$folder" ] || cp -rsf "$unpacked/$folder/." "/$folder/"
done
for daemon in slurmctld slurmd slurmstepd; do
	[ -e /usr/sbin/$daemon ] || ln -s $daemon-wlm /usr/sbin/$daemon
done
mkdir -p /run/sshd /run/munge /run/slurm/state /run/slurm/spool /run/keys /etc/slurm
cp "$keys/ssh" "$keys/ssh.pub" /run/keys
chmod 600 /run/keys/*

grep -q '^sshd:' /etc/passwd || echo 'sshd:x:990:65534::/run/sshd:/usr/sbin/nologin' >>/etc/passwd
# A home of its own keeps the host's keys, settings and login scripts out of the test.
sed -i 's|^root:.*|root:*:0:0::/run/keys:/bin/sh|' /etc/passwd
cat >/etc/ssh/ssh_config <<-END
	IdentityFile /run/keys/ssh
	StrictHostKeyChecking accept-new
	KexAlgorithms curve25519-sha256
END
/usr/sbin/sshd -f /dev/null -h /run/keys/ssh -o AuthorizedKeysFile=/run/keys/ssh.pub -o StrictModes=no

head -c 128 /run/keys/ssh >/run/keys/munge
chmod 600 /run/keys/munge
munged --force --key-file /run/keys/munge --log-file /run/munge/log --seed-file /run/munge/seed
mount -t tmpfs none /sys/fs/cgroup
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<-END
	ClusterName=lab
	SlurmctldHost=node1
	SlurmUser=root
	ProctrackType=proctrack/linuxproc
	TaskPlugin=task/none
	MailProg=/bin/true
	MessageTimeout=30
	ReturnToService=2
	StateSaveLocation=/run/slurm/state
	SlurmdSpoolDir=/run/slurm/spool
	SlurmctldLogFile=/run/slurm/slurmctld.log
	SlurmdLogFile=/run/slurm/slurmd.log
	NodeName=node[1-4] CPUs=1
	PartitionName=all Nodes=ALL Default=YES
END
[ "$(cat /etc/hostname)" != node1 ] || slurmctld
slurmd
