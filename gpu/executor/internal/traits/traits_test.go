package traits

import (
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/internal/csource"
	"github.com/clfleet/clfleet/internal/must"
)

func kernelOf(t *testing.T, text string) Kernel {
	t.Helper()
	source, err := csource.Unit{Text: text}.Preprocess(map[csource.Branch]bool{})
	must.Succeed(t, err)
	k, sure := Parse(source).Kernel("k")
	if !sure {
		t.Fatalf("%q is not understood", text)
	}
	return k
}

// words lists what is true of a kernel.
func words(k Kernel) string {
	var list []string
	for word, is := range map[string]bool{
		"prints": k.Prints, "groups": k.SeesGroups, "size": k.SeesSize, "collective": k.Collective, "blocker": k.FusionBlocker != nil,
		"local": k.Local != nil, "plain": k.PlainLocal != nil, "called": k.CalledLocal != nil, "branch": k.BranchBarrier != nil, "state": k.State != nil,
	} {
		if is {
			list = append(list, word)
		}
	}
	slices.Sort(list)
	return strings.Join(list, " ")
}

func TestKernels(t *testing.T) {
	for text, want := range map[string]string{
		"// printf(barrier)\nkernel void k() { constant char *s = \"asm\"; }":                                 "",
		"void other() { asm(\"\"); get_local_id(0); }\nkernel void k() { int other; }":                        "",
		"#define ME get_local_id(0)\nint f() { return ME; }\nkernel void k() { f(); }":                        "groups",
		"#define K(name) kernel void name() { get_num_groups(0); printf(\"\"); }\nK(k)":                       "groups prints size",
		"#define TRAP asm(\"trap;\")\nkernel void k() {}":                                                     "",
		"#define TRAP asm(\"trap;\")\nkernel void k() { TRAP; }":                                              "blocker",
		"#undef get_global_id\nkernel void k() {}":                                                            "blocker",
		"kernel __attribute__((nonesuch)) void k();\nkernel void k() {}":                                      "blocker",
		"kernel void k() { sub_group_reduce_add(1); }":                                                        "blocker collective",
		"__attribute__((intel_reqd_sub_group_size(4))) kernel void k() { sub_group_barrier(0); }":             "collective",
		"kernel void k(local int *p) { local int *q = (local int *)p, *r; }":                                  "",
		"kernel void k() { global int *local q; }":                                                            "local plain",
		"kernel void k() { _Z12get_group_idj(0); }":                                                           "blocker",
		"kernel void k() { local int s __attribute__((aligned(4 * sizeof(int)))); }":                          "local plain",
		"kernel void k() { local __typeof__(2 * 3) s; }":                                                      "local plain",
		"kernel void k() { local struct { global int *p; } s; }":                                              "local plain",
		"kernel void k() { local int (*q)[4] = p; local struct s *r; }":                                       "",
		"kernel void k() { local int *q, s; }":                                                                "local plain",
		"kernel void k() { volatile local int t[2 * 4]; }":                                                    "local",
		"kernel void inner() { local int s; }\nkernel void k() { inner(); }":                                  "called local plain",
		"struct __attribute__((packed)) s { int a; };\nenum { b };\nkernel void k() { struct s v; v.a = b; }": "",
	} {
		if got := words(kernelOf(t, text)); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestEveryWayToDefineAFunctionIsFollowed(t *testing.T) {
	for _, head := range []string{
		"int (f)(void)", "int ((f))(void)", "int (f(void))", "T (f)(T a)", "struct S (f)(struct S a)", "static inline unsigned long (f)()",
		"global int *(f)(void)", "global int (*f(void))[3]", "__typeof__(1) f(void)", "struct S { int a; } f(void)", "__inline__ T (f)(void)",
		"int __attribute__((overloadable)) (f)(void)", "int f(void) __attribute__((const))", "[[a]] int f [[b]] (void)", `_Pragma("x") int f(void)`,
	} {
		source, _ := csource.Unit{Text: "typedef int T;" + head + " { get_global_size(0); };\nkernel void (k)() { f(); }"}.Preprocess(nil)
		if k, sure := Parse(source).Kernel("k"); !sure || !k.SeesSize {
			t.Errorf("%s: got %q, sure %v", head, words(k), sure)
		}
	}
}

func TestEveryWayToCallIsFollowed(t *testing.T) {
	for body, calls := range map[string]bool{
		"(f)();":                                 true,
		"x = _Generic(x, int: f, default: g)();": true,
		"__builtin_choose_expr(1, f, g)();":      true,
		"int x __attribute__((cleanup(f)));":     true,
		"{ int f = 1; } f();":                    true,
		"int f; g(f);":                           false,
		"int a, f = 2; g(f);":                    false,
		"global int *f; g(f);":                   false,
		"g(s.f, p->f);":                          false,
	} {
		if k := kernelOf(t, "int f() { get_global_size(0); }\nkernel void k() {"+body+"}"); k.SeesSize != calls {
			t.Errorf("%s: got %q", body, words(k))
		}
	}
	if k := kernelOf(t, "kernel void k(int k) { barrier(0); if (x) y = k; }"); k.BranchBarrier != nil {
		t.Error("a parameter is taken for a call of its kernel")
	}
}

func TestWhatIsNotUnderstoodIsDoubted(t *testing.T) {
	for _, text := range []string{
		"int f(a) int a; { return 1; }",
		"f(struct S s) { return 1; }",
		"int (^const f)(void) = ^{ return 1; };",
		`int f(void) __attribute__((alias("g")));`,
		"A B(c) int f(void) { return 1; }",
		"typedef local int shared;",
		"int generic;",
		"int f(void) <% return 1; %>",
	} {
		source, _ := csource.Unit{Text: "int count;\n" + text + "\nkernel void k() {}"}.Preprocess(nil)
		p := Parse(source)
		if k, sure := p.Kernel("k"); sure || p.Doubt == nil || p.Doubt.Line != 2 || k.State == nil {
			t.Errorf("%s: sure %v, doubt %v, state %v", text, sure, p.Doubt, k.State)
		}
	}
}

func TestEveryWayToDeclareALastingVariableIsFollowed(t *testing.T) {
	for text, writes := range map[string]bool{
		"global int (n); void f() { n = 1; }":                            true,
		"typedef int T; global T (n); void f() { n = 1; }":               true,
		"__typeof__(1) n; void f() { n++; }":                             true,
		"_Alignas(8) int n; void f() { n++; }":                           true,
		"int g(void), n; void f() { n++; }":                              true,
		"void f() { static int n __attribute__((aligned(8))); n++; }":    true,
		"typedef int row[4]; row n; void f() { g(n); }":                  true,
		"int n; global int *const p = &n; void f() { *p = 1; }":          true,
		"const int a = 1, *n; void f() { n = &a; }":                      true,
		"int *const a = 0, n; void f() { n = 1; }":                       true,
		"namespace a { int n; } void f() { a::n = 1; }":                  true,
		"int extension; void f() { extension++; }":                       true,
		"void f() { static int _local; _local++; }":                      true,
		"struct S { int a; } f(void) { static int n; n++; };":            true,
		"void f() { static int n[2]; g(n); } void h() { static int n; }": true,
		"global int *const n = (global int[]){0}; void f() { n[0]++; }":  true,
		"global int *const n = &(global int){0}; void f() { g(n); }":     true,
		"int n; void f() { (__real__ n)++; }":                            true,
		"int n; void f() { ++__extension__ n; }":                         true,
		"constant float2 n = (float2){1, 2}; void f() { g(&n); }":        false,
		"typedef int row[4]; row n; void f() { g(n[0]); }":               false,
		"const int a = 1, n = 2; void f() { g(&n); }":                    false,
		"struct n { int a; }; void f() { int n; n = 1; }":                false,
		`_Static_assert(n, "n"); void f() { int n; n = 1; }`:             false,
	} {
		if k := kernelOf(t, text+"\nkernel void k() { f(); }"); (k.State != nil) != writes {
			t.Errorf("%s: got %v", text, k.State)
		}
	}
}

func TestLastingVariables(t *testing.T) {
	const variables = "global int total = f(0), table[2][2] = {{1, 2}}; constant int fixed[1] = {0}; const struct { int a; } pair = {0};\n"
	for body, writes := range map[string]bool{
		"x = total + table[0][1]; f(fixed, pair.a); y.total = 1;": false,
		"static const int c = 1; static int n = 0; x = n == c;":   false,
		"x = y & total; x = z[0] & table[0][1]; x = 1 & (total);": false,
		"p = (global uint *)&total;":                              true,
		"return &total;":                                          true,
		"total += 1;":                                             true,
		"if (x) (total)++;":                                       true,
		"atomic_inc(&total);":                                     true,
		"f(table[0]);":                                            true,
		"table[x][y] = 1;":                                        true,
		"static int n = 0; ++n;":                                  true,
		"if (x) f(); else total = 1;":                             true,
	} {
		if k := kernelOf(t, variables+"kernel void k() {"+body+"}"); (k.State != nil) != writes {
			t.Errorf("%s: got %v", body, k.State)
		}
	}
}

func TestBarriersThatAPathMisses(t *testing.T) {
	const helper = "#define B barrier(0);\nvoid sync() { B }\n"
	for body, missed := range map[string]bool{
		"B if (x) y = 1; else { y = 2; } B if (x) return; y = 3;":           false,
		"for (;;) { for (;;) if (x) break; B do { sync(); } while (x); } B": false,
		"if (64 >= 32) { B }":                                 false,
		"if (x) { B }":                                        true,
		"if (x) y = 1; else sync();":                          true,
		"if (x) { out: return; } B":                           true,
		"y = ({ if (x) return; 1; }); B":                      true,
		"_Pragma(\"unroll\") while (x) { B if (y) break; }":   true,
		"__attribute__((opencl_unroll_hint)) while (x) { B }": false,
		"if (x) return; B":                                    true,
		"while (x) { B if (y) continue; z++; }":               true,
		"switch (x) { case 1: { B } default: ; }":             true,
		"x ? sync() : f();":                                   true,
	} {
		if k := kernelOf(t, helper+"kernel void k() {"+body+"}"); (k.BranchBarrier != nil) != missed {
			t.Errorf("%s: got %v", body, k.BranchBarrier)
		}
	}
}

func TestAttributesAndWidth(t *testing.T) {
	k := kernelOf(t, "#define N 8\nkernel __attribute__((reqd_work_group_size(N, 1, 1), noinline)) void k(global const float16 *a, global int *b) { *(global double2 *)b = 2 * a[0].x; }")
	if want := []string{"reqd_work_group_size ( 8 , 1 , 1 )"}; !slices.Equal(k.Attributes, want) || k.Widest != 16 {
		t.Errorf("got %q and %d bytes", k.Attributes, k.Widest)
	}
	if k := kernelOf(t, "kernel void k(global int *a) { vstore3(0, 0, a); }"); k.Widest != 32 {
		t.Errorf("with vstore3: got %d bytes", k.Widest)
	}
	if k := kernelOf(t, "typedef global long8 *wide;\nkernel void k(global int *a) { ((wide)a)[0] = 0; }"); k.Widest != 64 {
		t.Errorf("through a typedef: got %d bytes", k.Widest)
	}
}

func TestOutline(t *testing.T) {
	for text, want := range map[string]bool{
		"#if A\nkernel void k() { get_global_id(0); }\n#endif": false,
		"#if defined(get_global_id)\n#endif":                   true,
		"#if A\n#define TRAP asm()\n#endif":                    true,
		"#define A(a, b) a %:%: b":                             true,
		"local int s;":                                         true,
	} {
		if _, closer := Outline(csource.Unit{Text: text}); closer != want {
			t.Errorf("%q: got %v", text, closer)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("int n; [[a]] kernel void k() __attribute__((b)) { static int s; do if (n++) barrier(0); while (get_group_id(0)); }}")
	f.Add("__attribute__() int (k(")
	f.Fuzz(func(t *testing.T, text string) {
		unit := csource.Unit{Text: text}
		source, _ := unit.Preprocess(map[csource.Branch]bool{})
		k, _ := Parse(source).Kernel("k")
		if outline, closer := Outline(unit); k.SeesGroups && !outline.SeesGroups && !closer {
			t.Error("a kernel sees groups that the program never names")
		}
	})
}
