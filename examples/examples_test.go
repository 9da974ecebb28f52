//go:build linux

package examples_test

import (
	"fmt"
	"math"
	"math/cmplx"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// level is the 8-bit value of a brightness from 0 to 1, before rounding.
func level(x float64) float64 { return 255 * min(max(x, 0), 1) }

func TestMandelbrot(t *testing.T) {
	sh := newShell(t)
	sh.runExample("mandelbrot/job.yaml")
	sh.run(snippets("README.md", "sh")[0])
	// On the set's edge, single and double precision part ways.
	sh.compare("out/*/picture.png", 3, mandelbrot(-0.7, 3.2, 256), 1, 0.002)
	sh.compare("out/*/picture/0.png", 3, mandelbrot(-0.745+0.113i, 0.1, 1000), 1, 0.03)
}

func mandelbrot(centre, span complex128, limit int) (want []float64) {
	const w, h = 1200, 900
	for i := range w * h {
		c := centre + complex(float64(i%w-w/2), float64(h/2-i/w))*span/w
		z, n := 0i, 0
		for ; n < limit && real(z)*real(z)+imag(z)*imag(z) < 256; n++ {
			z = z*z + c
		}
		if n == limit {
			want = append(want, 0, 0, 0, 255)
			continue
		}
		smooth := float64(n) + 3 - math.Log2(math.Log2(cmplx.Abs(z)))
		for _, phase := range []float64{0, 0.35, 0.8} {
			want = append(want, level(0.5-0.5*math.Cos(1.7*math.Log(max(smooth/3, 1))+phase)))
		}
		want = append(want, 255)
	}
	return want
}

func TestPhotos(t *testing.T) {
	sh := newShell(t)
	sh.runExample("photos/job.yaml")

	for _, name := range []string{"hills.png", "rings.png", "tiles.png"} {
		photo, shape := sh.load("examples/photos/pictures/"+name, 3)
		h, w := shape[0], shape[1]
		light := make([]float64, len(photo))
		for i, v := range photo {
			light[i] = math.Pow(v/255, 2.2)
		}
		const reach = 6
		var weights [2*reach + 1]float64
		for k := range weights {
			weights[k] = math.Exp(-float64((k-reach)*(k-reach)) / 8)
		}
		want := slices.Clone(photo)
		for i := range want {
			x, y, channel := i/4%w, i/4/w, i%4
			if channel == 3 {
				continue
			}
			var soft, total float64
			for dy, wy := range weights {
				for dx, wx := range weights {
					soft += wy * wx * light[4*(min(max(y+dy-reach, 0), h-1)*w+min(max(x+dx-reach, 0), w-1))+channel]
					total += wy * wx
				}
			}
			offset := math.Hypot((float64(x)+0.5)/float64(w)-0.5, (float64(y)+0.5)/float64(h)-0.5)
			v := (light[i] + 1.2*(light[i]-soft/total)) * (1 - 1.2*offset*offset)
			want[i] = level(math.Pow(max(v, 0), 1/2.2))
		}
		sh.compare("out/*/result/"+name, 3, want, 1, 0)
	}
}

func TestHeat(t *testing.T) {
	sh := newShell(t)
	sh.runExample("heat/job.yaml")
	passes, _ := sh.load("out/*/passes.npy", 1)

	const n = 96
	plate := slices.Concat(slices.Repeat([]float64{1}, n), make([]float64, n*n-n))
	next := slices.Clone(plate)
	var change float64
	for range int(passes[0]) {
		change = 0
		for y := 1; y < n-1; y++ {
			for i := y*n + 1; i < y*n+n-1; i++ {
				step := 0.24 * (plate[i-1] + plate[i+1] + plate[i-n] + plate[i+n] - 4*plate[i])
				if next[i] = plate[i] + step; step > change {
					change = step
				}
			}
		}
		plate, next = next, plate
	}
	// Rounding moves the end by a few rounds, each of which takes 5% off the change.
	if change < 0.8e-6 || change > 1.1e-6 {
		t.Errorf("the loop ended after %v passes, at a change of %g", passes[0], change)
	}
	sh.compare("out/*/plate.npy", 2, plate, 1e-4, 0)

	var picture []float64
	for _, v := range plate {
		picture = append(picture, level(3*v), level(3*v-1), level(3*v-2), 255)
	}
	sh.compare("out/*/picture.png", 3, picture, 1, 0)
}

func TestMonteCarlo(t *testing.T) {
	sh := newShell(t)
	sh.runExample("montecarlo/job.yaml")

	const darts = 1 << 18
	var want []float64
	var mean float64
	for seed := range uint64(1000) {
		state, inside := seed+1, uint64(0)
		for range darts {
			state += 0x9e3779b97f4a7c15
			z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
			z = (z ^ z>>27) * 0x94d049bb133111eb
			z ^= z >> 31
			x, y := z>>33, z&0x7fffffff
			inside += 1 - (x*x+y*y)>>62
		}
		want = append(want, 4*float64(inside)/darts)
		mean += want[seed] / 1000
	}
	sh.compare("out/*/pi.npy", 2, want, 1.0/darts, 0) // a quarter of one dart
	if math.Abs(mean-math.Pi) > 3e-4 {
		t.Errorf("the seeds' mean is %v", mean)
	}
}

func TestBifurcation(t *testing.T) {
	sh := newShell(t)
	sh.runExample("bifurcation/job.yaml")
	sh.runExample("bifurcation/draw.yaml")

	// Chaos magnifies any difference, so these are the kernel's own roundings.
	const jobs, settle, keep, w, h = 1_000_000, 400, 8, 1250, 800
	points, counts := make([]float64, 0, jobs*keep), make([]float64, w*h)
	for job := range jobs {
		r, x := float32(2.8+1.2*float64(job)/(jobs-1)), float32(0.3)
		for range settle {
			x = float32(r * x * (1 - x))
		}
		for range keep {
			x = float32(r * x * (1 - x))
			points = append(points, float64(x))
			counts[min(int((1-x)*h), h-1)*w+job*w/jobs]++
		}
	}
	sh.compare("out/orbits/points.npy", 2, points, 0, 0)

	for i, count := range counts {
		counts[i] = level(math.Exp(-0.4 * count * w * h / (jobs * keep)))
	}
	sh.compare("out/*/diagram.png", 2, counts, 1, 0)
}

func TestSearch(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(newShell(t).run("search")), "\n")
	var throws int
	var angle, distance float64
	must.Get(fmt.Sscanf(lines[len(lines)-1], "after %d throws: %f degrees, %f m", &throws, &angle, &distance))

	fly := func(degrees float64) float64 {
		place, velocity := 0i, cmplx.Rect(50, degrees*math.Pi/180)
		for imag(place) >= 0 {
			velocity -= 0.01 * (complex(0.01*cmplx.Abs(velocity), 0)*velocity + 9.81i)
			place += 0.01 * velocity
		}
		return real(place) - imag(place)*real(velocity)/imag(velocity)
	}
	var farthest float64
	for tenths := range 900 {
		farthest = max(farthest, fly(float64(tenths)/10))
	}
	if len(lines) != 4 || throws != 36 || math.Abs(distance-farthest) > 0.002 || math.Abs(fly(angle)-farthest) > 0.002 {
		t.Errorf("the farthest throw is %.3f m, but the search printed %q", farthest, lines)
	}
}
