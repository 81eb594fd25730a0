# shellcheck shell=bash
# etcd and an API server. Its fixed token is safe only because this network has nothing but loopback.
mkdir -p /run/k8s/{static,cni}
cd /run/k8s || exit
ip addr add 10.99.0.1/32 dev lo
openssl genrsa -out accounts.key 2048
echo test-admin,admin,1,system:masters >tokens.csv
etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
  --listen-peer-urls http://127.0.0.1:2380 &>"$WORK/etcd.log" &
# The loop lets a test stop the server by its PID; it stays down for as long as the file `outage` exists.
while true; do
  while [[ -e outage ]]; do sleep .2; done
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC \
    --allow-privileged --service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP \
    --feature-gates WatchList=false --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key &>>"$WORK/api.log" &
  echo $! >api.pid
  wait $! || sleep .2
done &
kubectl config set-cluster bed --server https://127.0.0.1:6443 --certificate-authority "$PWD/certs/apiserver.crt"
kubectl config set-credentials admin --token test-admin
kubectl config set-context bed --cluster bed --user admin
kubectl config use-context bed
until kubectl get --raw /readyz &>/dev/null; do sleep .5; done
