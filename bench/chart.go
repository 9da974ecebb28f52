package main

import (
	"fmt"
	"html"
	"os"
	"slices"
	"strings"
)

// writeChart draws a panel of bars for each workload that the peers ran. Its
// colours read on a light page and on a dark one.
func writeChart(file string, rows []comparison) error {
	const (
		columns, panelWidth, panelHeight = 3, 290, 135
		labelWidth, barWidth, barStep    = 62, 150, 19
	)
	rows = slices.DeleteFunc(slices.Clone(rows), func(c comparison) bool { return c.peers["ray"] == 0 || c.ours == 0 })
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#7d8590">`+"\n",
		columns*panelWidth, (len(rows)+columns-1)/columns*panelHeight)
	for i, c := range rows {
		better := "higher"
		if c.lower {
			better = "lower"
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)"><text y="14"><tspan font-weight="bold">%s</tspan> (%s, %s is better)</text>`+"\n",
			i%columns*panelWidth, i/columns*panelHeight, html.EscapeString(c.name), c.unit, better)
		names := []string{"stored", "transient", "Ray", "Dask", "Celery"}
		values := []float64{c.ours, c.transient, c.peers["ray"], c.peers["dask"], c.peers["celery"]}
		if c.transient == 0 {
			names, values = slices.Replace(names, 0, 2, "clfleet"), slices.Delete(values, 1, 2)
		}
		for j, name := range names {
			colour, y, width := "#9aa4b0", 24+j*barStep, max(1, barWidth*values[j]/slices.Max(values))
			if j < len(names)-3 {
				colour = "#2f81f7"
			}
			fmt.Fprintf(&svg, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
				y+11, name, labelWidth, y, width, colour, labelWidth+width+5, figure(values[j]))
		}
		svg.WriteString("</g>\n")
	}
	return os.WriteFile(file, []byte(svg.String()+"</svg>\n"), 0o644)
}
