package main

import (
	"context"
	"errors"
	"fmt"
	"image/png"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// picturesJob draws 1080p pictures that compress about as photographs do: smooth, with noise in their last bits.
const picturesJob = `
code: |
  kernel void draw(global uchar *y, uint a) {
    uint i = get_global_id(0), u = i % 1920, v = i / 1920, noise = (i + a) * 2654435761u;
    noise = (noise ^ noise >> 15) * 2246822519u;
    uint3 smooth = (uint3)(u + a, v + 2 * a, u * v / 1024) / 9;
    vstore3(convert_uchar3(smooth + ((uint3)(noise >> 8, noise >> 16, noise >> 24) & 7)), i, y);
  }
params: {a: 0}
buffers: {y: "uchar[1080, 1920, 3]"}
steps: [{kernel: "draw(y, a)", global: 1080 * 1920}]
outputs: [y.png]
`

// checkPictures decodes some of n pictures, and checks the red of their pixels.
func checkPictures(n int) func(string) error {
	return func(out string) error {
		paths, err := filepath.Glob(filepath.Join(out, "y", "*.png"))
		if err != nil || len(paths) != n {
			return errors.Join(fmt.Errorf("there are %d pictures", len(paths)), err)
		}
		return inThreads(n/16, func(i int) error {
			file, err := os.Open(paths[16*i])
			if err != nil {
				return err
			}
			defer file.Close()
			picture, err := png.Decode(file)
			for k := 0; err == nil && k < 1080*1920; k += 7 {
				if red, _, _, _ := picture.At(k%1920, k/1920).RGBA(); uint8(red)-uint8((k%1920+16*i)/9) > 7 {
					err = fmt.Errorf("%s is wrong", paths[16*i])
				}
			}
			return err
		})
	}
}

func (b *bench) pictureRows(ctx context.Context) ([]comparison, error) {
	if !b.wants("png") {
		return nil, nil
	}
	ours, n := comparison{name: "png", unit: "pictures/s"}, b.frames/2
	err := b.withFleet(ctx, func(fleet) (err error) {
		ours.ours, err = b.warmMedian("png", func(time.Duration) (float64, error) {
			took, err := b.runFile(ctx, picturesJob, checkPictures(n), "--each", fmt.Sprint("a=0..", n-1))
			return float64(n) / took, err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	pillow, err := b.peer(ctx, "direct", "png", "--folder="+filepath.Join(b.dir, "out", "y"))
	return []comparison{ours, {name: "png, Pillow alone", unit: ours.unit, ours: pillow.Pictures}}, err
}

// cornersJob takes the red of each picture's first pixel.
const cornersJob = `
code: |
  kernel void corner(global uchar *y, global const uchar *x) { *y = *x; }
inputs: {x: "uchar[1080, 1920, 3]"}
buffers: {y: "uchar[1]"}
steps: [{kernel: "corner(y, x)", global: 1}]
outputs: [red.csv = y]
`

func checkCorners(n int) func(string) error {
	return func(out string) error {
		table, err := os.ReadFile(filepath.Join(out, "red.csv"))
		rows := strings.Fields(string(table))
		if err != nil || len(rows) != 1+n {
			return errors.Join(fmt.Errorf("the table has %d lines", len(rows)), err)
		}
		for job, row := range rows[1:] {
			if red, err := strconv.Atoi(row[strings.LastIndexByte(row, ',')+1:]); err != nil || uint8(red-job/9) > 7 {
				return fmt.Errorf("the row %s is wrong", row)
			}
		}
		return nil
	}
}

// decodingSuite times inputs that a kernel cannot take as they are.
func (b *bench) decodingSuite(ctx context.Context) error {
	b.heading("Inputs", "MiB/s, decoded")
	return b.withFleet(ctx, func(fleet) error {
		n, folder := b.frames/2, filepath.Join(b.dir, "pictures")
		if _, err := b.runFile(ctx, picturesJob, checkPictures(n), "--each", fmt.Sprint("a=0..", n-1)); err != nil {
			return err
		}
		if err := os.Rename(filepath.Join(b.dir, "out", "y"), folder); err != nil {
			return err
		}
		took, err := b.median("pictures, seconds", func() (float64, error) {
			return b.runFile(ctx, cornersJob, checkCorners(n), "--each", "x="+filepath.Join(folder, "*.png"))
		})
		if err != nil {
			return err
		}
		b.row(fmt.Sprint(n, " PNG files of 1080p, to a number each"), figure(float64(n)*1080*1920*3/(1<<20)/took))

		f, err := b.makeFrames(frames{count: b.frames, size: frameSize, stacked: true, swapped: true})
		if err != nil {
			return err
		}
		rate, err := b.median("stack", func() (float64, error) { return b.runFrames(ctx, f, countJob, f.checkCounts) })
		b.row(fmt.Sprint("One big-endian stack of ", f.count, " frames, to a count each"), figure(rate))
		return err
	})
}
