package dashboard

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// policy lets the page load its own files and nothing else. Trusted types make
// the browser refuse to parse a string as markup, should a script ever try.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// healthPath needs no token. It tells only whether the broker can be read.
const healthPath = "/healthz"

// Access says who may see the page.
type Access struct {
	// Token comes in a link's query, and from then on in a cookie. An empty one admits nobody.
	Token string
	// Hosts are the names that a request may be addressed to, besides localhost and IP addresses.
	Hosts []string
}

func (a Access) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", policy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")

		address := &url.URL{Host: r.Host}
		// A browser keeps one set of cookies for all ports of a host.
		pass := &http.Cookie{Name: "clfleet" + address.Port(), Value: digest(a.Token), HttpOnly: true, SameSite: http.SameSiteLaxMode}
		kept, err := r.Cookie(pass.Name)
		switch {
		case !a.answersTo(address.Hostname()):
			http.Error(w, "This host name is not allowed. Use an IP address or localhost, or start the dashboard with --allow-host NAME.", http.StatusForbidden)
		case r.URL.Path == healthPath, err == nil && a.admits(kept.Value):
			next.ServeHTTP(w, r)
		case a.admits(digest(r.URL.Query().Get("token"))):
			http.SetCookie(w, pass)
			next.ServeHTTP(w, r)
		default:
			http.Error(w, "This page needs its token. Open the link that `submit dashboard` printed.", http.StatusForbidden)
		}
	})
}

// answersTo refuses unknown names, as any web site can point its own at this address.
func (a Access) answersTo(host string) bool {
	_, err := netip.ParseAddr(host)
	isHost := func(name string) bool { return strings.EqualFold(name, host) }
	return err == nil || isHost("localhost") || slices.ContainsFunc(a.Hosts, isHost)
}

func (a Access) admits(tokenDigest string) bool {
	return a.Token != "" && subtle.ConstantTimeCompare([]byte(tokenDigest), []byte(digest(a.Token))) == 1
}

// digest makes any token fit for a cookie.
func digest(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }
