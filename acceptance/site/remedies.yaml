# Each kind of cause. Findings of one kind on one `part` are one cause, and `component` is what to look at.
# The order is that of precedence, so a cause can explain only its own kind and those after it.
symptoms:
  slow-job: [slow-collective, straggler, slow-workload, unconfirmed]
  slow-traffic: [slow-job, no-data-path, slow-port, jittery-port, fading-port, high-latency, slow-path,
    slow-gpudirect, shared-path]
  slow-gpu-job: [slow-job, dcgm-failure, slow-node, slow-domain]
  slow-gpus: [slow-gpu-job, slow-nvlink]
  stray-nccl: [slow-job, nccl-wrong-hca]
remedies:
  unreachable:
    part: node
    component: node
    layer: server
    title: cannot be reached
    action: Check its power and management network until `ssh` to it, or a pod on it, works, then run again with --resume.
  node-busy:
    part: node
    component: node
    layer: scheduler
    title: is in use
    action: Drain the node or wait for its work to end, then run again with --resume.
  missing-tool:
    part: node
    component: node
    layer: server
    title: lacks a tool
    action: Install the tool, name its folder under tools.path, or bring it with tools.folder or tools.container.
  host-setup:
    part: node
    component: node
    layer: server
    title: is not set up for the tests
    action: Fix what the finding names.
  unsupported-nic:
    part: node
    component: node
    layer: server
    title: has a NIC that the harness does not support
    action: Test its network with the maker's own tools. To check the rest, list it under left_out, not rails.
  undeclared-gpus:
    part: node
    component: node
    layer: server
    title: has GPUs that do not answer and that the inventory does not declare
    action: >-
      Make `nvidia-smi` work (for AMD, `rocm-smi`), and give the inventory a `platform` or `gpus`. If they are not
      to be tested, list `gpus` under `left_out`.
  wrong-host:
    part: node
    component: node
    layer: server
    title: has the host name of another node
    action: >-
      Compare DNS, the ssh config and the machine's host name with its label. Until they agree, a finding may
      send a technician to the wrong machine.
  bmc-login:
    part: cluster
    component: node
    layer: security
    title: has BMCs that refuse the login
    action: >-
      Correct `bmc.user` or the password, and see that the account may read and is not locked. Then start a new
      run.
  bmc-unread:
    part: node
    component: node
    layer: server
    title: has a BMC that cannot be read in full
    action: >-
      Check the BMC's address, cable and certificate. If it is slow or a page fails, restart it or update its
      firmware.
  wrong-bmc:
    part: node
    component: node
    layer: server
    title: is not the server that its BMC shows
    action: >-
      Compare `bmc` in the inventory, DNS and the BMC's cable with the machine's label. Until they agree,
      switching it off through that BMC would hit another machine.
  bmc-log:
    part: node
    component: node
    layer: server
    title: has a BMC whose log does not cover the run
    action: Save and clear the log, see that it is on and that nobody clears it meanwhile, and start a new run.
  shared-port:
    part: node
    component: node
    layer: server
    title: has two rails on one port
    action: >-
      Correct the inventory's rail map, or one port stays untested. `acceptance discover` prints the node's own.
  not-undone:
    part: cluster
    component: cluster
    layer: fabric
    title: may still have the drill's fault
    action: Run the undo commands of the report by hand, then `acceptance drill recover`.
    explains: [drill-cut-short]
  no-recovery:
    part: port
    component: port
    layer: fabric
    title: did not recover from the drill
    action: Drain the node, reset the part and revalidate it. Add those steps to the runbook.
    explains: [slow-traffic, slow-gpus, port-down, wrong-rate, no-gid, link-errors, missing-uplink, name-drift]
  drill-aborted:
    part: cluster
    component: cluster
    layer: fabric
    title: suffered more from the drill's fault than the drill allows
    action: Find out how the fault spread beyond its target, before any further drill.
  costly-fault:
    part: cluster
    component: cluster
    layer: fabric
    title: takes this fault worse than the envelope allows
    action: Review routing and NCCL's timeouts against the drill's figures, then run the drill again.
  gpu-missing:
    part: gpu
    component: gpu
    layer: server
    title: is short of a working GPU
    action: >-
      Power-cycle the node and read its kernel log. If a GPU is still missing, reseat or replace the GPU
      tray.
    explains: [slow-gpus, tool-error, xid, sxid, amdgpu-fault, xgmi-errors, xgmi-down, nvlink-fabric, short-domain, imex-down]
  wrong-gpu:
    part: node
    component: node
    layer: server
    title: has another model of GPU
    action: Compare the delivery with the order, or correct the inventory's platform.
    explains: [slow-gpus]
  xid:
    part: gpu
    component: gpu
    layer: server
    title: has logged a hardware fault
    action: Drain the node, write the vendor's packet with `acceptance packet CAUSE_ID`, and follow NVIDIA's Xid catalogue for that code.
    explains: [slow-gpus, gpu-memory, nvlink-errors]
  amdgpu-fault:
    part: gpu
    component: gpu
    layer: server
    title: has logged a hardware fault
    action: >-
      Drain the node, write the vendor's packet with `acceptance packet CAUSE_ID`, and power-cycle it. If the
      fault comes back, have the GPU replaced.
    explains: [slow-gpus, gpu-memory, xgmi-errors]
  gpu-memory:
    part: gpu
    component: gpu
    layer: server
    title: has memory errors
    action: Reset the GPU. If a remap has failed or the errors come back, have it replaced.
    explains: [slow-gpus]
  nvswitch-down:
    part: domain
    component: switch tray
    layer: fabric
    title: has lost its NVLinks to several compute trays
    action: >-
      Check the switch tray's power and `nv show interface` on it, then reseat it. If a spare tray is no better,
      inspect the cable cartridges.
    explains: [slow-gpu-job, nvlink-down, nvlink-fabric]
  nvlink-fabric:
    part: node
    component: node
    layer: server
    title: is not properly in its NVLink fabric
    action: Enable and start Fabric Manager (on NVL72, check the partition and IMEX), then reset the GPUs.
    explains: [slow-gpus, tool-error, imex-down]
  short-domain:
    part: domain
    component: node
    layer: server
    title: is short of GPUs
    action: Find the compute trays that are missing and add them to the inventory, or correct the domain's `gpus`.
  wrong-clique:
    part: node
    component: node
    layer: fabric
    title: is not in the NVLink partition of its design
    action: >-
      Compare the NVLink partitions and the tray's rack with the inventory's `domains`. After a change of
      partition, reset the GPUs.
    explains: [slow-gpus, tool-error, imex-config, imex-down]
  sxid:
    part: node
    component: node
    layer: server
    title: has logged an NVSwitch fault
    action: Write the vendor's packet with `acceptance packet CAUSE_ID`, keep Fabric Manager's log, then power-cycle the node.
    explains: [slow-gpus, nvlink-errors]
  nvlink-down:
    part: gpu
    component: gpu
    layer: server
    title: has lost NVLinks
    action: Reset the GPU and check Fabric Manager. If the links stay down, reseat or replace the GPU tray.
    explains: [slow-gpus]
  nvlink-errors:
    part: gpu
    component: gpu
    layer: server
    title: counts errors on its NVLinks
    action: Reseat the GPU tray, and replace it if they go on.
    explains: [slow-gpus]
  xgmi-down:
    part: gpu
    component: gpu
    layer: server
    title: has lost XGMI links
    action: Power-cycle the node. If the links stay down, reseat or replace the GPU's module, then the baseboard.
    explains: [slow-gpus, xgmi-errors]
  xgmi-errors:
    part: gpu
    component: gpu
    layer: server
    title: counts errors on its XGMI links
    action: Reseat the GPU's module, and replace it if they go on.
    explains: [slow-gpus]
  coolant-leak:
    part: node
    component: node
    layer: server
    title: has a coolant leak, or a leak detector that has failed
    action: >-
      Follow the site's leak procedure now. Have the node switched off and its coolant shut off, and look at the
      nodes below it.
    explains: [chassis]
  dead-psu:
    part: node
    component: node
    layer: server
    title: has a power supply that is dead, unfed or missing
    action: Check that supply's cord, outlet and breaker, then reseat it. Replace it if it stays dead.
    explains: [dead-fan, chassis]
  dead-fan:
    part: node
    component: node
    layer: server
    title: has a fan that has failed or is missing
    action: Reseat the fan that the finding names, and replace it if it stays slow.
    explains: [chassis]
  hot-gpu:
    part: gpu
    component: gpu
    layer: server
    title: is too hot or throttles under load
    action: Check the airflow or coolant flow and the power feeds, then the heat sink's seating.
    explains: [slow-gpus, weak-gpu]
  chassis:
    part: node
    component: node
    layer: server
    title: has a fault in its CPUs, memory, PCIe or sensors
    action: Read the BMC's log, and reseat or replace the part that the finding names.
  missing-dimm:
    part: node
    component: node
    layer: server
    title: lacks memory
    action: >-
      Reseat the DIMM in the slot that the finding names, and look in the BMC's log for one that the firmware
      has switched off. Have the vendor fit or replace it.
    explains: [slow-memory]
  wrong-part:
    part: node
    component: node
    layer: server
    title: does not have the parts that were ordered
    action: >-
      Reseat a part that is missing, and have the vendor fit what the order says. If the order was changed,
      correct `order` in the inventory.
    explains: [slow-memory, slow-disk]
  wrong-serial:
    part: node
    component: node
    layer: server
    title: is not as the delivery note says
    action: Compare the labels with the note. Have the vendor explain the difference and send a corrected note.
  slow-memory:
    part: node
    component: node
    layer: server
    title: has slow memory
    action: >-
      Compare the DIMMs' slots with the maker's population rules, and the BIOS's memory, NUMA and power
      settings with those of a sound node.
  bad-disk:
    part: node
    component: node
    layer: server
    title: has a disk that is failing or worn
    action: Replace the disk that the finding names. If it is only too hot, check its airflow first.
    explains: [slow-disk]
  slow-disk:
    part: node
    component: node
    layer: server
    title: has a slow local disk
    action: >-
      Look in /proc/mdstat for an array that is degraded or still syncing, then at each drive's PCIe link and
      temperature. Replace the drive that stays slow.
  slow-storage:
    part: node
    component: node
    layer: server
    title: is slow to shared storage
    action: >-
      Compare its mount options and storage links with a sound node's. If all nodes are slow, look at the
      storage servers and at who else uses them.
  version-drift:
    part: node
    component: node
    layer: server
    title: runs other versions
    action: Install the approved version and restart the node.
    explains: [imex-down]
  imex-config:
    part: node
    component: node
    layer: server
    title: has the wrong IMEX node list
    action: >-
      List every tray of the domain in /etc/nvidia-imex/nodes_config.cfg, in the same order on each, then
      restart nvidia-imex.
    explains: [slow-gpus, tool-error, imex-down]
  imex-down:
    part: node
    component: node
    layer: server
    title: cannot share GPU memory through IMEX
    action: >-
      Start nvidia-imex and read /var/log/nvidia-imex.log. If it runs, check its version and that the trays
      reach each other on its port.
    explains: [slow-gpus, tool-error]
  no-imex-channel:
    part: node
    component: node
    layer: server
    title: has no IMEX channel for this user
    action: >-
      Load the driver with NVreg_CreateImexChannel0=1, or give this user a file in
      /dev/nvidia-caps-imex-channels. If each job gets its own, give the domain `imex: per-job`.
    explains: [slow-gpus, tool-error]
  hca-missing:
    part: port
    component: hca
    layer: server
    title: has no HCA
    action: >-
      Look for the card in lspci and reseat it. If it has another name here, key the rail by its PCI
      address.
    explains: [missing-cable]
  hca-fault:
    part: port
    component: hca
    layer: server
    title: has an HCA that logged a fault of its firmware or hardware
    action: Save the kernel log and power-cycle the node. If the fault comes back, replace the HCA.
    explains: [slow-traffic, port-down, link-flap, link-errors]
  name-drift:
    part: node
    component: node
    layer: server
    title: names its HCAs differently
    action: >-
      Align the udev rules or optional cards: a job that selects HCAs by name takes the wrong ones here.
    explains: [stray-nccl]
  far-hca:
    part: port
    component: hca
    layer: server
    title: has its HCA far from the GPU
    action: Move the card to the slot on that GPU's PCIe switch, or correct the rail map.
    explains: [slow-traffic, stray-nccl]
  pcie-narrow:
    part: port
    component: hca
    layer: server
    title: has a narrow or slow PCIe link
    action: Reseat the card and its riser or cable, and check the slot's settings in the BIOS.
    explains: [slow-traffic, slow-gpus]
  acs-on:
    part: node
    component: node
    layer: server
    title: sends GPUDirect traffic through the CPU
    action: >-
      Turn ACS off on the PCIe switches, in the BIOS or at each start: setpci alone does not last.
    explains: [slow-traffic]
  iommu-on:
    part: node
    component: node
    layer: server
    title: has its IOMMU in another mode
    action: Set iommu=pt on the kernel's command line, or turn it off in the BIOS.
    explains: [slow-traffic, tool-error]
  no-gpudirect:
    part: node
    component: node
    layer: server
    title: has no GPUDirect RDMA
    action: >-
      Load nvidia_peermem at each start, or use the open kernel modules, and check NCCL_NET_GDR_LEVEL.
      On GB200 with NCCL before 2.27, set NCCL_NET_GDR_C2C=1. With AMD's GPUs, load the NIC's peer memory
      module before amdgpu, or set NCCL_DMABUF_ENABLE=1.
    explains: [slow-job]
  container-view:
    part: node
    component: node
    layer: application
    title: shows its jobs another view than the host's
    action: Give the runtime /dev/infiniband and /sys/class/infiniband, as on the other nodes.
    explains: [stray-nccl, nccl-socket]
  nccl-socket:
    part: node
    component: node
    layer: application
    title: runs NCCL over TCP sockets
    action: Check NCCL_IB_DISABLE, NCCL_IB_HCA and /etc/nccl.conf, and that jobs can load libibverbs.
    explains: [stray-nccl]
  numa-layout:
    part: node
    component: node
    layer: server
    title: has another NUMA layout
    action: Align the BIOS settings (sub-NUMA clustering, nodes per socket) with the other nodes.
  port-down:
    part: port
    component: port
    layer: fabric
    title: has no link
    action: >-
      Reseat the cable at both ends. Check that the switch port is enabled and the subnet manager is
      running.
    explains: [missing-cable]
  swapped-cables:
    part: port
    component: cable
    layer: fabric
    title: has its cables swapped
    action: Swap them back.
    explains: [slow-traffic, rail-id-mismatch, group-drift]
  host-on-spine:
    part: port
    component: cable
    layer: fabric
    title: is cabled to a spine
    action: Move the cable to its rail's leaf.
    explains: [slow-traffic]
  miscabled:
    part: port
    component: cable
    layer: fabric
    title: is cabled to the wrong place
    action: Move the cable as the work order says.
    explains: [slow-traffic, rail-id-mismatch, group-drift]
  missing-cable:
    part: port
    component: cable
    layer: fabric
    title: lacks a cable
    action: Connect it.
    explains: [slow-job]
  wrong-link-layer:
    part: port
    component: port
    layer: fabric
    title: runs the wrong link layer
    action: Set the port's LINK_TYPE with mlxconfig, or correct fabric.link_layer in the inventory.
    explains: [slow-traffic]
  wrong-rate:
    part: port
    component: cable
    layer: fabric
    title: linked at the wrong rate
    action: Clean and reseat the cable, and check its type and the switch port's speed and split.
    explains: [slow-traffic]
  wrong-mtu:
    part: port
    component: port
    layer: fabric
    title: has the wrong MTU
    action: Set the same MTU on the port and on its switch port.
    explains: [slow-traffic]
  no-gid:
    part: port
    component: port
    layer: fabric
    title: has no RoCE v2 address
    action: Give the port's interface its IP address.
  missing-uplink:
    part: rail
    component: uplink
    layer: fabric
    title: lacks an uplink
    action: Connect it, or find out why it is down.
    explains: [slow-job, oversubscribed, slow-uplinks, slow-path]
  extra-link:
    part: rail
    component: cable
    layer: fabric
    title: has a link that the design lacks
    action: Remove it, or correct the design.
  oversubscribed:
    part: rail
    component: leaf
    layer: fabric
    title: is oversubscribed
    action: Add uplinks, or have the ratio approved in the envelope.
    explains: [slow-job, slow-uplinks]
  rail-id-mismatch:
    part: port
    component: cable
    layer: fabric
    title: goes by another rail's id
    action: Correct the label or the description.
  group-drift:
    part: port
    component: port
    layer: fabric
    title: is in the wrong UFM group
    action: Correct the group.
  bad-switch:
    part: cluster
    component: spine
    layer: fabric
    title: has poor links to several other switches
    action: Look at the switch before its cables.
  uplink-errors:
    part: rail
    component: uplink
    layer: fabric
    title: has a link that counts errors
    action: Clean and reseat the cable.
    explains: [slow-job, slow-uplinks, slow-path]
  bad-optic:
    part: port
    component: transceiver
    layer: fabric
    title: has a failing optic
    action: Clean the fibre ends at both ends. If light or error rate stay poor, replace the transceiver.
    explains: [slow-traffic, link-flap, link-errors]
  qos-drift:
    part: port
    component: port
    layer: fabric
    title: has other QoS settings
    action: Set the same trust mode and PFC priorities as on the other ports, and make that last.
    explains: [slow-traffic, congested-port]
  nccl-wrong-hca:
    part: port
    component: port
    layer: application
    title: is not the way that NCCL takes
    action: Check NCCL_IB_HCA (it needs a leading = for exact names), NCCL_TOPO_FILE and /etc/nccl.conf.
    explains: [slow-job]
  link-flap:
    part: port
    component: cable
    layer: fabric
    title: lost its link during the run
    action: Clean and reseat the cable at both ends. If it drops again, swap the transceiver and the cable.
    explains: [slow-traffic, link-errors]
  link-errors:
    part: port
    component: cable
    layer: fabric
    title: counts errors on its link
    action: Clean the fibre ends and reseat the cable. If the errors go on, swap it.
    explains: [slow-traffic]
  slow-plane:
    part: rail
    component: plane
    layer: fabric
    title: is slow on all its rails
    action: >-
      Compare it with the other plane: its switches' firmware, routing, congestion and QoS settings, and the
      settings of the ports that lead to it. No single cable can cause this.
    explains: [slow-traffic, slow-rail, slow-leaf, slow-uplinks]
  slow-rail:
    part: rail
    component: rail
    layer: fabric
    title: is slow on every node
    action: >-
      Look at what its ports share: the leaf, its congestion and QoS settings, and recent firmware changes.
    explains: [slow-traffic, slow-uplinks]
  slow-leaf:
    part: port
    component: leaf
    layer: fabric
    title: is slow on every port of one leaf
    action: >-
      Read that leaf's counters, temperature and QoS settings, and compare its firmware with the others.
    explains: [slow-traffic, slow-uplinks]
  slow-uplinks:
    part: rail
    component: uplink
    layer: fabric
    title: carries too little through the spines
    action: Read the counters and routes of its uplinks.
    explains: [slow-job, slow-path]
  no-data-path:
    part: port
    component: port
    layer: fabric
    title: has a link that carries no data
    action: Trace the cable to its leaf. Check the partition key, or on RoCE the VLAN and route.
    explains: [slow-traffic]
  shared-path:
    part: node
    component: node
    layer: server
    title: is slow only while several rails are loaded
    action: >-
      Check what the rails share: the uplink and firmware of their PCIe switch, ACS and the IOMMU, and the
      memory of their NUMA node. If the design shares that path, list the rails under `rdma.apart`.
    explains: [slow-job, slow-port, jittery-port, fading-port]
  fading-port:
    part: port
    component: hca
    layer: fabric
    title: slows down under lasting load
    action: Read the temperature of the HCA and its transceiver, and check the airflow over them.
    explains: [slow-traffic]
  slow-port:
    part: port
    component: port
    layer: fabric
    title: is slow
    action: >-
      Clean and reseat the cable at both ends. If it stays slow, swap the cable, then the transceiver, then
      the HCA.
    explains: [slow-traffic]
  jittery-port:
    part: port
    component: port
    layer: fabric
    title: has deep dips in bandwidth
    action: >-
      Read the port's error counters and the optic's temperature. Clean the fibre ends, then swap the cable.
    explains: [slow-traffic]
  congested-port:
    part: port
    component: port
    layer: fabric
    title: is paused or drops packets
    action: Check that PFC and ECN are set alike on the HCA and on its switch port.
    explains: [slow-job]
  high-latency:
    part: port
    component: port
    layer: server
    title: has high latency
    action: Check the node's CPU power states and PCIe power saving, then the port's error counters.
    explains: [slow-job]
  slow-path:
    part: port
    component: uplink
    layer: fabric
    title: is slow between two ports that are each healthy
    action: >-
      Trace the route between them (ibtracert, or the ECMP members) and read the counters of each hop.
    explains: [slow-job]
  slow-gpudirect:
    part: port
    component: hca
    layer: server
    title: is slow from GPU memory, and fast from host memory
    action: Check ACS, the IOMMU and the width of the GPU's PCIe link. The cable and the fabric are sound.
    explains: [slow-job]
  wrong-math:
    part: gpu
    component: gpu
    layer: server
    title: gives wrong results, with no error
    action: >-
      Take the node out of service, and doubt what was computed on it. Write the vendor's packet with
      `acceptance packet CAUSE_ID`, and have the GPU replaced.
    explains: [wrong-data, dcgm-failure]
  wrong-data:
    part: node
    component: node
    layer: server
    title: returned wrong data
    action: Take it out of service. Run `dcgmi diag -r 3` (for AMD, `rvs`) and read the kernel log for GPU faults.
    explains: [slow-gpus, wrong-data]
  slow-nvswitch:
    part: domain
    component: switch tray
    layer: fabric
    title: slows the NVLink traffic of several compute trays
    action: >-
      Run `nv show interface link-diagnostics` on the switch tray, then reseat it. If a spare tray is no better,
      the fault is in the cable cartridges at its slot.
    explains: [slow-gpu-job]
  slow-nvlink:
    part: gpu
    component: gpu
    layer: server
    title: is slow over NVLink
    action: >-
      Reseat the compute tray. If it stays slow, swap it with a sound one: a fault that moves is the tray's, and
      one that stays in the slot is a cable cartridge's or, on a single link, a switch port's.
    explains: [slow-gpu-job]
  weak-gpu:
    part: gpu
    component: gpu
    layer: server
    title: computes slowly
    action: >-
      Compare its clocks, power limit and temperature under load with its neighbours'. If no setting and no
      cooling explains it, have the GPU replaced.
    explains: [straggler, slow-workload, slow-node, dcgm-failure]
  dcgm-failure:
    part: gpu
    component: gpu
    layer: server
    title: fails NVIDIA's diagnostic
    action: Follow the advice in DCGM's message.
    explains: [slow-job, slow-node, slow-domain]
  slow-node:
    part: node
    component: node
    layer: server
    title: is slow in collectives of its own GPUs
    action: Check GPU clocks, power limits, NVLink or XGMI state, and any Fabric Manager.
    explains: [slow-job, slow-domain]
  slow-domain:
    part: domain
    component: switch tray
    layer: fabric
    title: is slow in collectives of all its GPUs
    action: >-
      If only all_reduce is slow, check NCCL_NVLS_ENABLE, NCCL_ALGO and the partition's multicast groups.
      Otherwise read each switch tray's counters under load.
    explains: [slow-job]
  slow-collective:
    part: node
    component: node
    layer: fabric
    title: is slow in collectives across nodes
    action: >-
      Check NCCL's settings, CPU pinning and other load on any node named, and else the uplinks and routing.
    explains: [slow-job]
  straggler:
    part: node
    component: node
    layer: application
    title: holds the workload back
    action: Lay its slow steps beside its GPUs and ports in the report, then check its CPUs and storage.
    explains: [slow-job]
  slow-workload:
    part: cluster
    component: cluster
    layer: application
    title: runs the workload too slowly
    action: See what the slow steps coincide with. If nothing, profile the job's input and storage.
  needs-root:
    part: node
    component: node
    layer: security
    title: has checks that need root
    action: Add the sudoers line that the finding gives, then run again with --resume.
  saturated-counter:
    part: port
    component: port
    layer: fabric
    title: has an error counter that is full
    action: Find out why, have the fabric's owner clear it (we never do), and run again.
  plane-down:
    part: node
    component: node
    layer: fabric
    title: has a fault on one of its other networks
    action: Check that network's cable, switch port, VLAN and MTU.
  site-check:
    part: node
    component: node
    layer: application
    title: failed a check of the site's own
    action: See the finding.
  fabric-unseen:
    part: cluster
    component: cluster
    layer: fabric
    title: has parts of its fabric that could not be seen
    action: Fix what the finding names, or give the inventory another fabric.source.
  no-setup-path:
    part: node
    component: node
    layer: security
    title: cannot be reached from its peers over TCP
    action: Open the ports from rdma.setup_port upwards between the nodes, on any one network.
  tool-error:
    part: node
    component: node
    layer: server
    title: gave no usable output
    action: Read the command's output in the evidence and fix the tool, then run again with --resume.
  unplaced-log:
    part: cluster
    component: cluster
    layer: application
    title: has logs that could not be used
    action: Fix or remove the files that the finding names, and import again.
  no-majority:
    part: cluster
    component: cluster
    layer: server
    title: has nodes that disagree, with no majority
    action: Name a node that is known to be right as the inventory's `reference`.
  no-partner:
    part: cluster
    component: cluster
    layer: scheduler
    title: has ports with nothing to talk to
    action: >-
      Run again with proven nodes that you hold as `--partners`, or with `partners.reserve` and
      `partners.release` in the inventory, or with more nodes in scope.
  unconfirmed:
    part: port
    component: port
    layer: fabric
    title: is suspect, and was not confirmed
    action: Run again with --resume, or raise the plan's confirm_rounds.
  no-limit:
    part: cluster
    component: cluster
    layer: application
    title: was measured, but has no limits
    action: Give an envelope that has them to `acceptance judge`. Nothing has to be measured again.
  check-error:
    part: cluster
    component: cluster
    layer: application
    title: has a check that broke
    action: Fix the check. This is no hardware fault.
  lost-shard:
    part: cluster
    component: cluster
    layer: scheduler
    title: has a shard that was lost
    action: Read the job's log, then run `acceptance shards rerun`. This is no hardware fault.
    explains: [campaign-owed, not-measured]
  campaign-owed:
    part: cluster
    component: cluster
    layer: scheduler
    title: still lacks some required checks
    action: Once the other causes are fixed, run again with the same --campaign.
    explains: [not-measured]
  idle-target:
    part: cluster
    component: cluster
    layer: fabric
    title: sent no traffic over the drill's target
    action: Hold more nodes, or choose a target that their traffic crosses.
    explains: [not-measured]
  drill-cut-short:
    part: cluster
    component: cluster
    layer: scheduler
    title: did not go through the whole drill
    action: If it is still open, run `acceptance drill recover`. Fix what the findings name, and run the drill again.
    explains: [not-measured, blocked]
  not-measured:
    part: cluster
    component: cluster
    layer: scheduler
    title: was not fully checked
    action: Run what is missing with --resume.
  blocked:
    part: node
    component: node
    layer: server
    title: could not be checked in full
    action: Fix what the findings name.
  undeclared-change:
    part: node
    component: node
    layer: server
    title: has a change that nobody declared
    action: Find out who made the change. Undo it, or if it was meant, run again with --declare.
  unexplained:
    part: node
    component: node
    layer: server
    title: failed for a reason that no rule explains
    action: Read the finding's evidence.
