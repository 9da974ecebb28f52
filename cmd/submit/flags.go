package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

// sweepFlag collects --each, --rows and --grid into one list, in the order typed.
type sweepFlag struct {
	mode sweep.Mode
	list *[]sweep.Assignment
}

func (f sweepFlag) String() string { return "" }
func (f sweepFlag) Type() string   { return "stringArray" }
func (f sweepFlag) Set(text string) error {
	*f.list = append(*f.list, sweep.Assignment{Mode: f.mode, Text: text})
	return nil
}

// tileFlag collects the sizes of --tile.
type tileFlag map[string]int

func (f tileFlag) String() string { return "" }
func (f tileFlag) Type() string   { return "stringArray" }
func (f tileFlag) Set(text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		dim, number, _ := strings.Cut(pair, "=")
		dim = strings.TrimSpace(dim)
		size, err := strconv.Atoi(strings.TrimSpace(number))
		if err != nil {
			return errors.New("takes dimensions with whole numbers, as in d=64,h=512")
		}
		if _, twice := f[dim]; twice {
			return fmt.Errorf("%s is given twice", dim)
		}
		f[dim] = size
	}
	return nil
}

// choice is a flag that takes one of a few words.
type choice struct {
	value *string
	words []string
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.words, "|") }
func (c choice) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("choose one of %s", strings.Join(c.words, ", "))
	}
	*c.value = word
	return nil
}

func choiceFlag(cmd *cobra.Command, value *string, name, help string, words ...string) {
	cmd.Flags().Var(choice{value, words}, name, help)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// needs is a check of the arguments whose error says what is missing.
func needs(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("%s needs %s", cmd.Name(), what)
		case most >= 0 && len(args) > most:
			return fmt.Errorf("%s takes %s, and %q is one argument too many", cmd.Name(), what, args[most])
		}
		return nil
	}
}

// parseSince reads a duration before now, or a time.
func parseSince(text string, now time.Time) (time.Time, error) {
	hours, scale := text, 1
	if days, ok := strings.CutSuffix(text, "d"); ok {
		hours, scale = days+"h", 24
	}
	if d, err := time.ParseDuration(hours); err == nil && d > 0 && d.Hours()*float64(scale) < 100*365*24 {
		return now.Add(-d * time.Duration(scale)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return t, nil
		}
	}
	return now, errors.New("takes a duration such as 90m or 7d, or a time such as 2026-03-01 or 2026-03-01T14:00:00Z")
}

func completeJobFile(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return []cobra.Completion{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt
	}
	return nil, cobra.ShellCompDirectiveDefault
}

func (a *app) completeRun(cmd *cobra.Command, _ []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	_ = a.connect(ctx, func(client *jobs.Client) error { // a shell has no place for the error
		runs, err := client.Runs(ctx, jobs.RunFilter{Limit: recentRuns})
		for _, s := range runs {
			ids = append(ids, cobra.CompletionWithDesc(s.Run, string(s.State)))
		}
		return err
	})
	return ids, cobra.ShellCompDirectiveNoFileComp
}
