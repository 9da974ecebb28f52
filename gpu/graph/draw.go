package graph

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Text describes the schedule for a terminal.
func (s *Schedule) Text() string {
	p := s.plan
	var w strings.Builder
	fmt.Fprintf(&w, "plan %s: %d step(s) on %d queue(s)\n", p.graph.Name, len(p.nodes)-len(s.Dead), s.Queues)
	for _, param := range p.scalars[:len(p.graph.Params)] {
		fmt.Fprintf(&w, "param   %s = %s\n", param.Name, cmp.Or(oneLine(param.fallback.String()), "(required)"))
	}
	for _, x := range p.require {
		fmt.Fprintf(&w, "require %s\n", oneLine(x.text))
	}
	for i, a := range p.arrays {
		role, note := "buffer", ""
		if a.Input {
			role = "input"
		}
		if place := s.Arrays[i]; !place.Used {
			note = "  (unused)"
		} else if place.Owner != i {
			note = "  (reuses " + p.arrays[place.Owner].Name + ")"
		}
		fmt.Fprintf(&w, "%-7s %s: %s%s\n", role, a.Name, p.declaration(i), note)
	}
	w.WriteString("steps\n")
	writeTasks(&w, s.Tasks, "  ")
	for _, n := range s.Dead {
		fmt.Fprintf(&w, "dropped %s  (reaches no output)\n", n.title())
	}
	for _, t := range p.graph.Outputs {
		name, format, what := splitOutput(t)
		fmt.Fprintf(&w, "output  %s.%s", name, format)
		if what.Text != name {
			w.WriteString(" = " + oneLine(strings.TrimSpace(what.Text)))
		}
		w.WriteString("\n")
	}
	return w.String()
}

func writeTasks(w *strings.Builder, tasks []Task, indent string) {
	for _, t := range tasks {
		if t.Node == nil {
			continue
		}
		notes := append(t.Node.details(), fmt.Sprint("queue ", t.Queue))
		if len(t.After) > 0 {
			var after []string
			for _, id := range slices.Backward(t.After) {
				after = append(after, fmt.Sprint("#", id))
			}
			notes = append(notes, "after "+strings.Join(after, ", "))
		}
		fmt.Fprintf(w, "%s#%d %s  (%s)\n", indent, t.ID, t.Node.title(), strings.Join(notes, "; "))
		writeTasks(w, t.Body, indent+"  ")
	}
}

func (n *Node) title() string {
	title := strings.TrimSpace(n.Kind.String() + " " + n.Text)
	if n.id != "" {
		return n.id + ": " + title
	}
	return title
}

func (n *Node) details() (details []string) {
	add := func(name string, list ...*Expr) {
		var texts []string
		for _, x := range list {
			texts = append(texts, oneLine(x.String()))
		}
		if text := strings.Join(texts, ", "); text != "" {
			details = append(details, name+" "+text)
		}
	}
	add("if", n.If)
	add("global", n.global...)
	add("local", n.local...)
	add("offset", n.offset...)
	add("until", n.Until)
	return details
}

// Mermaid draws the schedule as a Mermaid flowchart.
func (s *Schedule) Mermaid() string {
	var w strings.Builder
	w.WriteString("flowchart TD\n")
	drawTasks(&w, s.Tasks, "  ")
	return w.String()
}

func drawTasks(w *strings.Builder, tasks []Task, indent string) {
	for _, t := range tasks {
		if t.Node == nil {
			continue
		}
		lines := append([]string{t.Node.title()}, t.Node.details()...)
		if t.Node.Kind == StepFor {
			fmt.Fprintf(w, "%ssubgraph n%d[\"%s\"]\n", indent, t.ID, mermaidText(strings.Join(lines, ", ")))
			drawTasks(w, t.Body, indent+"  ")
			fmt.Fprintf(w, "%send\n", indent)
		} else {
			fmt.Fprintf(w, "%sn%d[\"%s<br>queue %d\"]\n", indent, t.ID, mermaidText(lines[0]), t.Queue)
		}
		for _, id := range slices.Backward(t.After) {
			fmt.Fprintf(w, "%sn%d --> n%d\n", indent, id, t.ID)
		}
	}
}

// mermaidText writes as entities all that Mermaid, Markdown or HTML could act on.
func mermaidText(text string) string {
	var w strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" _.,:=+-/()[]", r) {
			w.WriteRune(r)
		} else {
			fmt.Fprintf(&w, "#%d;", r)
		}
	}
	return w.String()
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// printable reports whether text has nothing that a terminal would act on.
func printable(text string) bool { return !strings.ContainsFunc(text, unicode.IsControl) }
