package affinity

import (
	"io/fs"
	"path"
	"strings"
)

const (
	noNode = -1
	// maxStacking is the kernel's own bound on VLANs, bonds and bridges atop each other.
	maxStacking = 8
)

func (d *discovery) readNICs() {
	for _, name := range d.entries(netDir, "") {
		// The folder also holds a plain file, bonding_masters.
		if info, err := fs.Stat(d.fs, netDir+"/"+name); err == nil && info.IsDir() {
			d.NICs = append(d.NICs, NIC{Name: name, Node: d.nicNode(name)})
		}
	}
}

// nicNode returns the node of an interface, or of the first device beneath it.
func (d *discovery) nicNode(name string) int {
	for range maxStacking {
		if node, ok := d.deviceNode(netDir + "/" + name); ok {
			return max(node, noNode)
		}
		lower := d.entries(netDir+"/"+name, "lower_")
		if len(lower) == 0 {
			break
		}
		name = lower[0]
	}
	return noNode
}

// deviceNode also looks at the device's parents: for virtio and USB only the PCI one has a node.
func (d *discovery) deviceNode(link string) (int, bool) {
	if node, ok := d.number(link + "/device/numa_node"); ok {
		return node, true
	}
	target, err := fs.ReadLink(d.fs, link)
	if err != nil {
		return 0, false
	}
	for dir := path.Join(netDir, target); strings.HasPrefix(dir, "sys/devices/"); dir = path.Dir(dir) {
		if node, ok := d.number(dir + "/numa_node"); ok {
			return node, true
		}
	}
	return 0, false
}
