#!/bin/sh
# Runs containerd and a kubelet as the first process of new mount, process and cgroup namespaces.
# Whatever they write outside the cluster's folder lands on a tmpfs, and Docker's sockets are out of their sight.
set -eu
folder=$1
shift

for place in /run /var/log /var/lib /usr/libexec; do
    mount -t tmpfs tmpfs "$place"
done

# Mounted afresh, each hierarchy has the cluster's own cgroup as its root.
umount --recursive /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in "$@"; do
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
done

# A kubelet would set these for the whole machine. It is shown files that hold what it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    stand_in=$(mktemp /run/sysctl.XXXXXX)
    echo "${setting#*=}" >"$stand_in"
    mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

mount --make-rshared /
containerd --config "$folder/containerd.toml" &
until [ -S "$folder/containerd.sock" ]; do sleep 0.1; done
kubelet --config "$folder/kubelet.json" --kubeconfig "$folder/admin.json" --root-dir "$folder/kubelet" \
    --cert-dir "$folder/kubelet" --hostname-override localhost --node-labels pool=gpu &
wait $!
