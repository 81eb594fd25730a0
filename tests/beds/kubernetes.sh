# shellcheck shell=bash source-path=SCRIPTDIR
# A one-node cluster with a real kubelet and containerd. Its images are localhost/base and those in $IMAGES.
[[ $BEDS/base.tar -nt $BEDS/base.done ]] || . "$HERE/podman.sh"
. "$HERE/kubernetes-api.sh"
kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
  --root-ca-file certs/apiserver.crt --service-account-private-key-file accounts.key &>"$WORK/controllers.log" &
kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false &>"$WORK/scheduler.log" &

mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /var/log
mount --make-rshared /
# The kubelet exits unless these host-wide sysctls have its values. Stand-in files leave the real ones alone.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p .)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --bind /proc/sys/net /proc/sys/net # These belong to our own network namespace.
mount -o remount,bind,rw /proc/sys/net

cat >containerd.toml <<EOF
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/k8s/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/k8s/cni"}
EOF
echo '{"cniVersion": "0.4.0", "name": "bed", "plugins":
  [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}' >cni/bed.conflist
containerd --config containerd.toml &>"$WORK/containerd.log" &
until ctr version &>/dev/null; do sleep .2; done
for image in "$BEDS/base.tar" ${IMAGES:-}; do ctr --namespace k8s.io images import "$image"; done

cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.99.0.1
cgroupDriver: cgroupfs
failSwapOn: false
staticPodPath: /run/k8s/static
volumePluginDir: /run/k8s/volume-plugins
resolvConf: ""
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
authentication: {anonymous: {enabled: true}}
authorization: {mode: AlwaysAllow}
EOF
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip 10.99.0.1 &>"$WORK/kubelet.log" &
until kubectl get node node1 2>/dev/null | grep -q ' Ready'; do sleep .5; done
until kubectl get serviceaccount default &>/dev/null; do sleep .5; done
