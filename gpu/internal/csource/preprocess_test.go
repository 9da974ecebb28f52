package csource

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func spell(tokens []Token) string {
	texts := make([]string, len(tokens))
	for i, t := range tokens {
		texts[i] = t.Text
	}
	return strings.Join(texts, " ")
}

func TestPreprocess(t *testing.T) {
	headers := map[string]string{
		"guarded.h":  "#ifndef G_H\n#define G_H\nguarded\n#endif",
		"once.h":     "#pragma once\nonce",
		"template.h": "NAME",
	}
	for text, want := range map[string]string{
		"a /* b */ += '\"' // c\n\"d \\\" e\" f\\\ng":                                    `a += '"' "d \" e" fg`,
		"#define A(x, y) x##_##y(y)\nA(k,\n2) A":                                         "k_2 ( 2 ) A",
		"#define A(x, y) x##y z\nA(k,)":                                                  "k z",
		"#define F(x) [x]\n#define A F\nA(1) A (2)":                                      "[ 1 ] [ 2 ]",
		"#define F(x) [x]\n#define PICK(x) F\nPICK(1)(2)":                                "[ 2 ]",
		"#define V(a, ...) a(__VA_ARGS__)\nV(f, 1, (2, 3)) V(g)":                         "f ( 1 , ( 2 , 3 ) ) g ( )",
		"#define F(x) [x]\n#define A F\n#define B(y) y A(2)\nB(A(1))":                    "[ 1 ] [ 2 ]",
		"#define F(x) [x]\n#define CAT(a, b) a##b\n#define B CAT(,F)(1)\nB":              "[ 1 ]",
		"#define V(a, ...) f(a, ## __VA_ARGS__)\nV(1, g(2))":                             "f ( 1 , g ( 2 ) )",
		"#define größe$ a\nb\u00a0größe$":                                                "b a",
		"#define f(x) f(x, 1)\nf(2)":                                                     "f ( 2 , 1 )",
		"#define A A + 1\nA\n#undef A\nA":                                                "A + 1 A",
		"#define A\n#ifdef A\nyes\n#elif B\n#if C\n#endif\n#else\nno\n#endif":            "yes",
		"#include \"guarded.h\"\n#include \"./guarded.h\"":                               "guarded",
		"#define H \"once.h\"\n#include H\n#include H":                                   "once",
		"#define NAME a\n#include <template.h>\n#define NAME b\n#include \"template.h\"": "a b",
	} {
		got, err := Unit{text, headers}.Preprocess(nil)
		if err != nil || spell(got.Code) != want || got.Doubt != nil {
			t.Errorf("%q: got %q, %v; want %q", text, spell(got.Code), err, want)
		}
	}
}

func TestTheCompilerDecidesBranches(t *testing.T) {
	u := Unit{Text: "#line 10 \"a \\\"b.cl\"\n#if X\none\n#elif Y /* a\nb */\ntwo\n#endif"}
	if _, err := u.Preprocess(nil); !errors.Is(err, ErrUndecided) {
		t.Errorf("got %v", err)
	}
	marked, branches := u.Marked()
	if !strings.Contains(marked.Text, "b */\n#define "+Marker(1)+"\ntwo") {
		t.Errorf("marked: %s", marked.Text)
	}
	got, err := u.Preprocess(map[Branch]bool{branches[1]: true})
	if want := []Token{{"two", Pos{`a "b.cl`, 14}}}; err != nil || !slices.Equal(got.Code, want) {
		t.Errorf("got %v, %v", got.Code, err)
	}
}

func TestOnlyPlainGuardsAreGuessed(t *testing.T) {
	for _, text := range []string{
		"#ifndef M_PI\n#define M_PI 3\n#else\na\n#endif", "#ifndef barrier\n#define barrier(x)\n#endif", "#ifndef CL_A\n#define CL_A\n#endif",
		"#ifndef M_PI_F\n#define M_PI_F 3\n#define OLD\n#endif",
	} {
		if _, err := (Unit{Text: text}).Preprocess(nil); !errors.Is(err, ErrUndecided) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestWhatMayBeWrongIsDoubted(t *testing.T) {
	headers := map[string]string{"if.h": "#if N == 1\na\n#endif", "ifdef.h": "#ifdef N\na\n#endif", "guard.h": "#if !defined(G)\n#define G\n#endif"}
	for text, doubted := range map[string]bool{
		"#define N 1\n#include <if.h>\n#undef N\n#define N 2\n#include <if.h>":       true,
		"#include <ifdef.h>\n#define N\n#include <ifdef.h>":                          true,
		"#define N 1\n#include <if.h>\n#define T\n#include <if.h>":                   false,
		"#define N 1\n#include <ifdef.h>\n#undef N\n#define N 2\n#include <ifdef.h>": false,
		"#include <guard.h>\n#include <guard.h>":                                     false,
		"#pragma pop_macro(\"A\")":                                                   true,
		"_Pragma(\"pop_macro(\\\"A\\\")\")":                                          true,
		"#pragma unroll\n_Pragma(\"unroll\")":                                        false,
		"#define F(x) x\nF(1\n#define A\n)":                                          true,
		"#define A(a, b) a##b\nA(w, CHAR_BIT)":                                       true,
		"#define A(a, b) a##b\nA(w, __COUNTER__)":                                    true,
		"#define A(a, ...) a##__VA_OPT__(b)\nA(w, 1)":                                true,
		"#define A(a, b) a##b\nA(COLOUR_, RED) CHAR_BIT":                             false,
		"a<:0:>":              true,
		"a??(0??)":            true,
		"gr\\u00f6sse":        true,
		"f(\"??( <%\") // <:": false,
	} {
		u, taken := Unit{text, headers}, map[Branch]bool{}
		_, branches := u.Marked()
		for _, b := range branches {
			taken[b] = true
		}
		if got, err := u.Preprocess(taken); err != nil || (got.Doubt != nil) != doubted {
			t.Errorf("%q: got the doubt %v, %v", text, got.Doubt, err)
		}
	}
}

func TestEndlessIncludeIsRefused(t *testing.T) {
	const text = `#include "a.h"`
	if _, err := (Unit{text, map[string]string{"a.h": text}}).Preprocess(nil); !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}

func FuzzPreprocess(f *testing.F) {
	f.Add("#define A(x, ...) x ## __VA_ARGS__ #x\n#if B\n#else\nA(1, 2)\n#endif\n'")
	f.Fuzz(func(t *testing.T, text string) {
		got, _ := Unit{Text: text}.Preprocess(map[Branch]bool{})
		if slices.ContainsFunc(got.Code, func(t Token) bool { return t.Text == "" }) {
			t.Error("a token is empty")
		}
	})
}
