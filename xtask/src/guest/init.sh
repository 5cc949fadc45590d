#!/bin/sh
# The guest's first process, run by BusyBox. It mounts the host's files, runs the job and powers off.
# What it prints goes to the console, which the host shows only after a failure.
set -eu
[ $$ -eq 1 ] || { echo "init.sh runs only as the first process of a guest" >&2; exit 1; }

/busybox mkdir -p /bin /dev /proc /host /exchange
/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
trap 'poweroff -f' EXIT

for module in /modules/*; do
    insmod "$module"
done

# share TAG FOLDER OPTIONS
share() {
    mkdir -p "$2"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

# A uprobe belongs to an inode, and only cache=loose gives a file the same inode at every lookup.
share host /host ro,cache=loose
share exchange /exchange cache=none

mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t cgroup2 cgroup /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /host/dev/pts
for folder in dev/shm tmp var/tmp; do
    mount -t tmpfs tmp "/host/$folder"
done
mount -t tmpfs -o mode=755 run /host/run
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

# Sets the arguments to WRITABLE... -- PATH DIRECTORY COMMAND...
# shellcheck source=/dev/null
. /job
index=0
while [ "$1" != -- ]; do
    share "writable$index" "/host$1" cache=loose
    index=$((index + 1))
    shift
done
path=$2
shift 2

ip link set lo up
# The one name that the host's /etc/hosts is sure to resolve without a network.
hostname localhost

# The job writes to pipes, because reopening /dev/stdout would truncate a file.
mkfifo -m 666 /stdout /stderr
cat /stdout >>/exchange/stdout &
stdout_relay=$!
cat /stderr >>/exchange/stderr &
stderr_relay=$!

# After a plain chroot, the kernel refuses user namespaces and setns leads back to this root.
cd /host
mount -o move . /

touch /exchange/started
status=0
# The subshell keeps this shell's "Killed" out of the job's output. The inner shell expands the $.
# shellcheck disable=SC2016
(exec setsid chroot . /usr/bin/env -i PATH="$path" HOME=/root \
    /bin/sh -c 'cd "$1" && shift && exec "$@"' guest "$@" </dev/null >/stdout 2>/stderr) || status=$?

sync
# A process that the job left behind may hold the pipes open for ever.
(sleep 3 && kill "$stdout_relay" "$stderr_relay") &
wait "$stdout_relay" "$stderr_relay" || true
echo "$status" >/exchange/status
