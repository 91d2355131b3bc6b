#!/busybox sh
# A guest's first process. Its root is the host's, with all writes kept in the guest's memory.
set -e
/busybox mkdir /bin /proc /host /changes /new
/busybox --install -s /bin
mount -t proc proc /proc
for module in /module-*; do insmod "$module"; done

options=trans=virtio,ro,cache=loose,msize=512000
mount -t 9p -o $options host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /new

mkdir -p /new/usr/lib/modules
mount -t 9p -o $options modules /new/usr/lib/modules
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t bpf bpf /new/sys/fs/bpf
mount -t tmpfs tmpfs /new/run
mount -t devtmpfs devtmpfs /new/dev
mkdir /new/dev/pts /new/dev/shm
mount -t devpts devpts /new/dev/pts
ln -s /proc/self/fd /new/dev/fd
cp /busybox /job /new/run
ip link set lo up
# Open MPI refuses the kernel's default, `(none)`.
hostname guest
# As systemd does. The kernel's 4,096 files are too few for thousands of flows.
ulimit -Hn 524288
stty -F /new/dev/ttyS1 raw

export PATH=/usr/sbin:/usr/bin HOME=/root
exec switch_root /new /run/busybox sh -c '
    /usr/sbin/modprobe --all tun br_netfilter
    /bin/sh /run/job </dev/null >/dev/ttyS1 2>&1
    poweroff -f'
