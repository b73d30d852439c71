package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// The scripts know no commands, and so outlast an upgrade. Each passes the words up to the cursor to
// the binary, after completeWord. That prints a choice to a line, with its help after a tab, and
// where it prints none the shell offers files.
const completeWord = "__complete"

var completionScripts = map[string]string{
	"bash": `FUNCTION() {
	local program=${COMP_WORDS[0]/#\~/$HOME} line
	COMPREPLY=()
	while IFS= read -r line; do
		COMPREPLY+=("${line%%$'\t'*}")
	done < <("$program" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F FUNCTION PROGRAM
`,
	"zsh": `#compdef PROGRAM
FUNCTION() {
	local -a choices
	choices=(${(f)"$(${~words[1]} __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	choices=(${choices/$'\t'/:})
	compset -P '--*='
	if (($#choices)); then _describe PROGRAM choices; else _files; fi
}
if [[ $funcstack[1] == _PROGRAM ]]; then FUNCTION; else compdef FUNCTION PROGRAM; fi
`,
	"fish": `function FUNCTION
	set -l words (commandline -opc)
	set -l last (commandline -ct)
	set -l flag (string match -r -- '^--[^=]*=' "$last")
	set -l program (string replace -r '^~' $HOME -- $words[1])
	set -e words[1]
	set -l choices ($program __complete $words "$last" 2>/dev/null)
	set -q choices[1]; or set choices (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$last"))
	printf '%s\n' "$flag"$choices
end
complete -c PROGRAM -f -a '(FUNCTION)'
`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCommand) Help() string {
	name := filepath.Base(os.Args[0])
	return example("completion bash > ~/.local/share/bash-completion/completions/"+name) +
		"\n\t" + name + " completion fish > ~/.config/fish/completions/" + name + ".fish" +
		"\n\tsource <(" + name + " completion zsh)"
}

var plainName = regexp.MustCompile(`^\w[\w.+-]*$`)

func (c *completionCommand) Run() error {
	name := filepath.Base(os.Args[0])
	if !plainName.MatchString(name) {
		return fmt.Errorf("a script cannot hold the name %q: rename the binary, with letters, digits, - and _", name)
	}
	_, err := strings.NewReplacer("PROGRAM", name, "FUNCTION", "_complete_"+name).WriteString(os.Stdout, completionScripts[c.Shell])
	return err
}

func printCompletions(root *kong.Node, words []string) {
	for _, choice := range completions(root, words) {
		fmt.Println(choice)
	}
}

// completions returns what the last word could become.
func completions(at *kong.Node, words []string) []string {
	if len(words) == 0 {
		return nil
	}
	var awaited *kong.Flag // Its value comes next.
	arguments, last := 0, words[len(words)-1]
	for _, word := range words[:len(words)-1] {
		child := slices.IndexFunc(at.Children, func(n *kong.Node) bool { return n.Name == word })
		switch {
		case word == "=": // Bash makes a word of it.
		case awaited != nil:
			awaited = nil
		case strings.HasPrefix(word, "-"):
			awaited = flagWithValue(at, word)
		case child >= 0:
			at = at.Children[child]
		default:
			arguments++
		}
	}
	if flag, value, joined := strings.Cut(last, "="); joined {
		if last = value; flag != "" {
			if awaited = flagWithValue(at, flag); awaited == nil {
				return nil
			}
		}
	}
	return slices.DeleteFunc(choices(at, awaited, arguments, last), func(choice string) bool { return !strings.HasPrefix(choice, last) })
}

func choices(at *kong.Node, awaited *kong.Flag, arguments int, last string) (all []string) {
	switch {
	case awaited != nil:
		return valuesOf(awaited.Value)
	case strings.HasPrefix(last, "-") || at.Leaf() && len(at.Positional) == 0:
		for _, f := range slices.Concat(at.AllFlags(true)...) {
			all = append(all, "--"+f.Name+"\t"+f.Help)
		}
	case arguments < len(at.Positional):
		return valuesOf(at.Positional[arguments])
	case arguments == 0:
		for _, child := range at.Children {
			if !child.Hidden {
				all = append(all, child.Name+"\t"+child.Help)
			}
		}
	}
	return all
}

func valuesOf(v *kong.Value) []string {
	if v.Enum == "" {
		return nil
	}
	return v.EnumSlice()
}

func flagWithValue(at *kong.Node, word string) *kong.Flag {
	for _, f := range slices.Concat(at.AllFlags(false)...) {
		if (word == "--"+f.Name || f.Short != 0 && word == "-"+string(f.Short)) && !f.IsBool() {
			return f
		}
	}
	return nil
}
