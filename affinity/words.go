package affinity

import (
	"strconv"
	"strings"
)

// count returns "1 core" or "2 cores".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func names(stages []string) string { return strings.Join(stages, ", ") }

// wrap breaks text between words, to fit a page, and puts prefix before the first line. The other
// lines are indented as far.
func wrap(prefix, text string) string {
	const width = 100
	var lines []string
	line, indent := prefix, strings.Repeat(" ", len(prefix))
	for i, word := range strings.Fields(text) {
		switch {
		case i == 0:
			line += word
		case len(line)+1+len(word) > width:
			lines, line = append(lines, line), indent+word
		default:
			line += " " + word
		}
	}
	return strings.Join(append(lines, line), "\n") + "\n"
}

// abridge shortens a long list, such as that of a node with every fourth CPU, to its two ends.
func abridge(s CPUSet) string {
	items := strings.Split(s.String(), ",")
	if len(items) <= 5 {
		return s.String()
	}
	return strings.Join(items[:3], ",") + ",…," + items[len(items)-1]
}
