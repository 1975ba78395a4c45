package page

import (
	"regexp"
	"slices"
	"strings"

	"pmprof/stacks"
)

// longName is the length from which a name is shown without its template arguments.
const longName = 60

// shortNames returns, by the number of its label, a short form of each long C++ or Rust name. Names that
// would look alike get the words in which they differ, as in "Table<…>::find ‹Row›".
func shortNames(labels []string, frames []frameData) map[int32]string {
	alike := map[string][]instance{}
	seen := make([]bool, len(labels))
	for _, frame := range frames {
		label := labels[frame.Label]
		if seen[frame.Label] || len(label) < longName {
			continue
		}
		seen[frame.Label] = true
		// A statement such as "select a from t where b < 1 and c > 2" has no template arguments.
		if before, _, _ := strings.Cut(label, "<"); !frame.isFunction && strings.Contains(before, " ") {
			continue
		}
		if short := stacks.ReplaceTemplateArguments(label, "<…>"); len(short) < len(label) {
			alike[short] = append(alike[short], instance{frame.Label, word.FindAllString(label, -1)})
		}
	}
	names := map[int32]string{}
	for short, instances := range alike {
		tellApart(instances, nil, func(label int32, words []string) {
			names[label] = short
			if len(words) > 0 {
				names[label] += " ‹" + strings.Join(words, ", ") + "›"
			}
		})
	}
	return names
}

// instance is a name, with those of its words that have not been compared yet.
type instance struct {
	label int32
	words []string
}

var word = regexp.MustCompile(`[\pL\pN_]+|[^\pL\pN_ ]`)

// tellApart hands found each of some names, with the words at which it parts from the others.
func tellApart(instances []instance, differences []string, found func(label int32, words []string)) {
	for len(instances) > 1 {
		byNextWord := map[string][]instance{}
		for _, each := range instances {
			if len(each.words) == 0 {
				found(each.label, differences)
			} else {
				byNextWord[each.words[0]] = append(byNextWord[each.words[0]], instance{each.label, each.words[1:]})
			}
		}
		instances = nil
		for next, group := range byNextWord {
			if len(byNextWord) == 1 {
				instances = group
			} else {
				tellApart(group, append(slices.Clip(differences), next), found)
			}
		}
	}
	for _, last := range instances {
		found(last.label, differences)
	}
}
