package cli

type keysCommands struct{}

func (*keysCommands) Help() string { return example("keys init") }
