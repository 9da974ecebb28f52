package slurm

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestCheckOption(t *testing.T) {
	for _, option := range []string{"--gpus=1", "-pgpu", "--partition=a,b", "--exclusive", "--time=10", "--wait-all-nodes=1", "--cluster-constraint=x", "-Alab"} {
		if err := CheckOption(option); err != nil {
			t.Error(err)
		}
	}
	for _, option := range []string{"", "-", "--", "gpu", "job.sh", "--array=1-8", "--arr=1-8", "-a1-8", "-Jmine", "--job-name=x", "--wait", "--wrap=ls", "-Mother"} {
		if CheckOption(option) == nil {
			t.Errorf("%q was taken", option)
		}
	}
}

func TestTheScriptKeepsEachWordAsItIs(t *testing.T) {
	words := []string{"a b", "it's", "$HOME", "`id`", "two\n#SBATCH lines", `\`, "", "*"}
	got := must.Get(exec.Command("sh", "-c", script(append([]string{"printf", "%s|"}, words...))).Output())
	if want := strings.Join(words, "|") + "|"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheScriptHasTheDefaultsOfTheDeployedOne(t *testing.T) {
	shared := regexp.MustCompile(`(?m)^(#SBATCH --(time|signal)|unset ).*`)
	deployed := shared.FindAllString(string(must.Get(os.ReadFile("../../../../deploy/slurm/worker.sbatch"))), -1)
	if ours := shared.FindAllString(scriptHead, -1); len(ours) != 3 || !slices.Equal(ours, deployed) {
		t.Errorf("ours has %q, and worker.sbatch %q", ours, deployed)
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("Welcome\n12|PENDING|ReqNodeNotAvail, UnavailableNodes:n[1-2]\n13|RUNNING|None\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, r := range parseList(text) {
			if r.id == "" || strings.Trim(r.id, "0123456789") != "" || !strings.Contains(text, r.id+"|"+r.state+"|"+r.reason) {
				t.Errorf("%q gave %+v", text, r)
			}
		}
	})
}
