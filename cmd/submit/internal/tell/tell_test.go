package tell

import (
	"encoding/json"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestPrintableKeepsTextAndJSON(t *testing.T) {
	if got := Printable("é\ta\r\n\x1b[2J\r\u009b\u202e\xff"); got != "é\ta\n"+`\u001b[2J\u000d\u009b\u202e`+"\ufffd" {
		t.Errorf("got %q", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(`\"a`), unicode.Cc, unicode.Bidi_Control)).Draw(t, "text")
		encoded, _ := json.Marshal(text)
		var decoded string
		if err := json.Unmarshal([]byte(Printable(string(encoded))), &decoded); err != nil || decoded != text {
			t.Fatalf("got %q, %v", decoded, err)
		}
	})
}
