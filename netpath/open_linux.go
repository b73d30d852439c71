package netpath

// Open binds both channels, and with Options.XDP takes the best that it can get of zero-copy,
// copy and generic AF_XDP. Only an address that cannot be bound is an error: without AF_XDP the
// path is UDP, and the Report says why. Open waits up to two seconds for each port or queue that
// is taken, in case its owner has just been killed.
func Open(options Options) (Path, Report, error) {
	kernel, err := openUDP(options)
	if err != nil {
		return nil, Report{}, err
	}
	report, addr := Report{Kind: "udp"}, kernel.Addr(Requests).Addr()
	nic := owner(addr)
	if nic != nil {
		report.Interface = nic.Name
	}
	if !options.XDP {
		return kernel, report, nil
	}
	if report.Shortfall = obstacle(addr, nic); report.Shortfall != "" {
		return kernel, report, nil
	}
	attached, err := attach(nic, steeringRule(kernel))
	if err != nil {
		report.Shortfall = noXDP(nic, err)
		return kernel, report, nil
	}
	switch {
	case attached.notNative != nil:
		report.Kind, report.Shortfall = "xdp-generic", refusal("native XDP", nic, attached.notNative)
	case attached.notZeroCopy != nil:
		report.Kind, report.Shortfall = "xdp-copy", refusal("zero-copy", nic, attached.notZeroCopy)
	default:
		report.Kind = "xdp-zero-copy"
	}
	return newXDPPath(kernel, attached), report, nil
}
