// Package password keeps traders' passwords as hashes.
package password

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/crypto/bcrypt"
)

// MaxLength is the most bytes in a password, which is all that bcrypt reads.
const MaxLength = 72

// Hash is what the configuration has in place of a password: bcrypt's text.
type Hash string

// New returns the hash of a password.
func New(password string) (Hash, error) {
	if password == "" || len(password) > MaxLength || strings.ContainsFunc(password, unicode.IsControl) {
		return "", fmt.Errorf("a password has from 1 to %d bytes, and no control character", MaxLength)
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
	return Hash(hash), err
}

// UnmarshalText refuses what is not a hash, without repeating it.
func (h *Hash) UnmarshalText(text []byte) error {
	if _, err := bcrypt.Cost(text); err != nil {
		return errors.New("that is not a password's hash: make one with `venue password`")
	}
	*h = Hash(text)
	return nil
}

// Matches reports whether h was made of a password. It takes some tens of milliseconds.
func (h Hash) Matches(password string) bool {
	return len(password) <= MaxLength && bcrypt.CompareHashAndPassword([]byte(h), []byte(password)) == nil
}
