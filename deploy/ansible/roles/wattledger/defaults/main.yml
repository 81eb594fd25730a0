# The .deb or .rpm from `make packages`, on the machine that runs Ansible.
wattledger_package: ""
# Becomes /etc/wattledger/config.yml. It needs grid.zone or grid.cloud_region.
wattledger_config: {}

# Which services to add. One that is installed already stays.
wattledger_node: true
wattledger_collector: false
wattledger_listen_address: 127.0.0.1:9877
wattledger_collector_listen_address: 127.0.0.1:9878

# The collector, and a node beyond loopback, need one of these two. Keep the password in Ansible Vault.
wattledger_password: ""
wattledger_no_password: false
