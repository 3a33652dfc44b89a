#!/busybox sh
# The VM's first process.
/busybox mkdir -p /applets /bin /dev /etc /proc /sys /tmp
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
echo 'nobody:x:65534:65534::/nonexistent:/bin/sh' >/etc/passwd
printf 'nogroup:x:65534:\nextra:x:4242:nobody\n' >/etc/group

/xtask run-listed /tests.json && echo "verdict: passed"
poweroff -f
