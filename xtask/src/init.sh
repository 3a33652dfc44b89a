#!/busybox sh
# The VM's first process.
/busybox mkdir -p /applets /bin /dev /disk /etc /proc /sys /tmp
/busybox --install -s /applets
/busybox ln -s /busybox /bin/sh
export PATH=/usr/bin:/bin:/applets KTRAIL_VM=1
chmod 1777 /tmp
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t securityfs securityfs /sys/kernel/security
mount -t debugfs debugfs /sys/kernel/debug
mount -t tracefs tracefs /sys/kernel/tracing
ip link set lo up
# The kernel finds the disks in the background. One that needs modules for them goes without.
for _ in $(seq 100); do
    [ -e /sys/class/nvme ] && ! [ -e /dev/nvme0n1 -a -e /dev/nvme0n2 ] && sleep 0.1
done
# It names them in the order in which they answer.
export VM_DISK=nvme0n1 VM_SWAP=nvme0n2
grep -qsx 2 /sys/block/nvme0n1/nsid && VM_DISK=nvme0n2 VM_SWAP=nvme0n1
mount -t ext4 /dev/$VM_DISK /disk && chmod 1777 /disk
mkswap /dev/$VM_SWAP >/dev/null && swapon /dev/$VM_SWAP
echo 'nobody:x:65534:65534::/nonexistent:/bin/sh' >/etc/passwd
printf 'nogroup:x:65534:\nextra:x:4242:nobody\n' >/etc/group

echo "guest: Linux $(uname -r) on $(uname -m)"
sh /job && echo "verdict: passed"
poweroff -f
