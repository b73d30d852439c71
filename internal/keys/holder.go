// Package keys says who may use a node. An Authority, on the operator's machine, makes key files
// and signs the access list. A Node holds its own key and the newest list that it has seen.
//
//	Authority ─> client's file: a secret for signing datagrams
//	          ─> node's, operator's or reader's file: Credentials for TLS, with a list
//	          ─> access list ─> Node.Update ─> data directory
package keys

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Role says what a key is good for.
type Role string

// The roles.
const (
	RoleClient   Role = "client"   // Sends requests.
	RoleNode     Role = "node"     // Serves.
	RoleOperator Role = "operator" // May do everything on the admin port.
	RoleReader   Role = "reader"   // May look, but change nothing.
)

var roles = []Role{RoleNode, RoleOperator, RoleReader, RoleClient}

// UnmarshalText accepts the name of a role.
func (r *Role) UnmarshalText(text []byte) error {
	if *r = Role(text); !slices.Contains(roles, *r) {
		return fmt.Errorf("unknown role %.80q: use client, node, operator or reader", text)
	}
	return nil
}

// Holder is someone who has keys. A client's name is its id, in decimal.
type Holder struct {
	Role Role   `json:"role"`
	Name string `json:"name"`
}

func (h Holder) String() string { return string(h.Role) + " " + h.Name }

// Identity names one key. A holder's keys are numbered from 1.
type Identity struct {
	Holder
	Number uint32 `json:"number"`
}

func (i Identity) String() string { return fmt.Sprintf("key %d of %v", i.Number, i.Holder) }

// A name is part of a file's name, perhaps on a file system that ignores case.
var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// authorityName is the operator that the authority itself acts as.
const authorityName = "authority"

func (h Holder) check() error {
	switch {
	case !slices.Contains(roles, h.Role):
		return new(Role).UnmarshalText([]byte(h.Role))
	case h.Role == RoleClient && strconv.FormatUint(uint64(h.client()), 10) != h.Name, h.Role == RoleClient && h.client() == 0:
		return errClientID(h.Name)
	case !namePattern.MatchString(h.Name):
		return fmt.Errorf("cannot use %.80q as a name: use up to 63 of a-z, 0-9, - and _, and start with a letter or a digit", h.Name)
	}
	return nil
}

func (h Holder) client() uint32 {
	id, _ := strconv.ParseUint(h.Name, 10, 32) // check refuses what this cannot read.
	return uint32(id)
}

func errClientID(word string) error {
	return fmt.Errorf("cannot use %.80q as a client: give an id from 1 to 4294967295, or a range such as 1-1000", word)
}

// ParseHolders reads names, or for clients ids and ranges such as 1-1000. It drops repeats.
func ParseHolders(role Role, words []string) (holders []Holder, err error) {
	seen := map[Holder]bool{}
	for _, word := range words {
		names := []string{word}
		if role == RoleClient {
			if names, err = expandClients(word); err != nil {
				return nil, err
			}
		}
		for _, name := range names {
			h := Holder{role, name}
			if err := h.check(); err != nil {
				return nil, err
			}
			if !seen[h] {
				seen[h], holders = true, append(holders, h)
			}
		}
		if len(holders) > maxClientKeys {
			return nil, errTooManyNames
		}
	}
	return holders, nil
}

var errTooManyNames = fmt.Errorf("that names more than %d holders, which is the limit: name fewer", maxClientKeys)

func expandClients(word string) (names []string, err error) {
	from, to, isRange := strings.Cut(word, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 32)
	last, err2 := strconv.ParseUint(to, 10, 32)
	switch {
	case err1 != nil || err2 != nil || first == 0 || last < first:
		return nil, errClientID(word)
	case last-first >= maxClientKeys:
		return nil, errTooManyNames
	}
	for id := first; id <= last; id++ {
		names = append(names, strconv.FormatUint(id, 10))
	}
	return names, nil
}
