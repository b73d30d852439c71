package netpath

// Open binds both channels.
func Open(options Options) (Path, Report, error) {
	kernel, err := openUDP(options)
	if err != nil {
		return nil, Report{}, err
	}
	return kernel, Report{Kind: "udp"}, nil
}
