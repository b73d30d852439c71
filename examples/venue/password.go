package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/spindle/spindle/examples/venue/internal/password"
)

type passwordCommand struct{}

func (*passwordCommand) Help() string {
	return "It asks on a terminal, and otherwise reads its input.\n\n" + example("password < secret.txt")
}

func (*passwordCommand) Run(env *environment) error {
	input := int(os.Stdin.Fd())
	read := readPiped
	if state, err := term.GetState(input); err == nil {
		defer func() { _ = term.Restore(input, state) }() // For Ctrl-C, which would leave the echo off.
		read = func() ([]byte, error) { return askTwice(input) }
	}
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case <-env.ctx.Done():
		return errors.New("interrupted")
	case err := <-done:
		if err != nil {
			return err
		}
	}
	hash, err := password.New(strings.TrimSuffix(strings.TrimSuffix(string(text), "\n"), "\r"))
	if err == nil {
		_, err = fmt.Println(hash)
	}
	return err
}

// readPiped reads enough to tell a password and its line's end from one that is too long.
func readPiped() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, password.MaxLength+3)) }

func askTwice(terminal int) (_ []byte, err error) {
	var typed [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(os.Stderr, prompt)
		typed[i], err = term.ReadPassword(terminal)
		if fmt.Fprintln(os.Stderr); err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(typed[0], typed[1]) {
		return nil, errors.New("the two differ: try again")
	}
	return typed[0], nil
}
