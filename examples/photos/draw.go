//go:build ignore

// Draw makes the sample pictures: `go run draw.go` in this folder.
package main

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/png"
	"log"
	"math"
	"os"
)

func main() {
	if err := errors.Join(draw("hills", 192, 128, hills), draw("rings", 128, 128, rings), draw("tiles", 101, 149, tiles)); err != nil {
		log.Fatal(err)
	}
}

// draw asks paint for the colour of each point, with x and y from 0 to 1.
func draw(name string, w, h int, paint func(x, y float64) color.NRGBA) error {
	picture := image.NewNRGBA(image.Rect(0, 0, w, h))
	for i := range w * h {
		picture.SetNRGBA(i%w, i/w, paint(float64(i%w)/float64(w), float64(i/w)/float64(h)))
	}
	var file bytes.Buffer
	return errors.Join(png.Encode(&file, picture), os.WriteFile("pictures/"+name+".png", file.Bytes(), 0o644))
}

func hills(x, y float64) color.NRGBA {
	for ridge := 3.0; ridge > 0; ridge-- {
		if y > 0.4+0.14*ridge+0.06*math.Sin(x*(11-2*ridge)+2*ridge) {
			return color.NRGBA{uint8(130 - 30*ridge), uint8(150 - 22*ridge), uint8(170 - 35*ridge), 255}
		}
	}
	if math.Hypot(1.5*(x-0.7), y-0.33) < 0.12 {
		return color.NRGBA{255, 235, 170, 255}
	}
	return color.NRGBA{uint8(110 + 220*y), uint8(150 + 70*y), uint8(220 - 110*y), 255}
}

// rings is transparent outside its disc.
func rings(x, y float64) color.NRGBA {
	r := math.Hypot(x-0.5, y-0.5)
	wave := uint8(128 + 80*math.Cos(200*r*r))
	return color.NRGBA{wave, 100, 255 - wave, uint8(255 * min(max(24*(0.5-r), 0), 1))}
}

func tiles(x, y float64) color.NRGBA {
	if (int(6*x)+int(9*y))%2 == 0 {
		return color.NRGBA{215, 205, 185, 255}
	}
	return color.NRGBA{uint8(60 + 140*y), 90, uint8(170 - 110*x), 255}
}
