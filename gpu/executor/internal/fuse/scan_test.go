package fuse

import "testing"

func TestScan(t *testing.T) {
	type flags struct{ prints, opaque, collective, grouped bool }
	for text, want := range map[string]flags{
		"// printf(barrier)\n/* asm\nget_local_id */ constant char *s = \"printf\";": {},
		"#ifdef DEBUG\npri\\\nntf(\"x\");\n#endif":                                   {prints: true},
		"int c = '\"'; printf(\"x\");":                                               {prints: true},
		"asm(\"mov.u32 %0, %ctaid.z;\");":                                            {opaque: true},
		"# undef get_global_id":                                                      {opaque: true},
		"work_group_reduce_add(get_local_id(0))":                                     {collective: true, grouped: true},
	} {
		if s := Scan(text); (flags{s.Prints, s.Opaque, s.Collective, s.Grouped}) != want {
			t.Errorf("%q: got %+v, want %+v", text, s, want)
		}
	}
}

func TestSeesGroups(t *testing.T) {
	traits := Scan("#define ME get_local_id(0)\nint helper(void) { return ME; }", `
		kernel void plain(global int *x) { if (x) { x[get_global_id(0)] = 1; } }
		kernel __attribute__((vec_type_hint(int))) void indirect(global int *x) { x[0] = helper(); }
		DEFINE_KERNEL(generated)`)
	for kernel, want := range map[string]bool{"plain": false, "indirect": true, "generated": true} {
		if got := traits.SeesGroups(kernel); got != want {
			t.Errorf("%s: got %v", kernel, got)
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add("#define A(x) {\nkernel void k() { A(get_group_id(0)) }} /* '")
	f.Fuzz(func(t *testing.T, text string) {
		if traits := Scan(text); traits.SeesGroups("k") && !traits.Grouped {
			t.Error("a kernel sees groups that the program never names")
		}
	})
}

func TestNarrow(t *testing.T) {
	for _, c := range []struct {
		r      Range
		groups int64
		want   [3]int
	}{
		{Range{Global: [3]int{4096, 1, 1}, Local: [3]int{256, 1, 1}}, 256, [3]int{16, 1, 1}},
		{Range{Global: [3]int{4096, 1, 1}, Local: [3]int{256, 1, 1}}, 4, [3]int{256, 1, 1}},
		{Range{Global: [3]int{64, 64, 1}, Local: [3]int{64, 4, 1}}, 1 << 20, [3]int{8, 1, 1}},
		{Range{Global: [3]int{251, 1, 1}, Local: [3]int{251, 1, 1}}, 100, [3]int{251, 1, 1}},
	} {
		if got := c.r.Narrow(c.groups); got != c.want {
			t.Errorf("%+v in %d groups: got %v, want %v", c.r, c.groups, got, c.want)
		}
	}
}
