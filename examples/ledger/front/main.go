// Front serves the ledger over HTTP, as one client of its nodes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/spindle/spindle/netpath/client"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "where to serve HTTP; whoever reaches it acts as this client")
	to := flag.String("to", "127.0.0.1:7400", "the request ports of the ledger's nodes, with commas between")
	keyFile := flag.String("key", "", "a client's key file (default: client 1, without keys)")
	flag.Parse()
	options, err := sessionOptions(*to, *keyFile)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving http://%s", *listen)
	log.Fatal((&http.Server{Addr: *listen, Handler: newFront(options), ReadTimeout: 10 * time.Second}).ListenAndServe())
}

func sessionOptions(to, keyFile string) (o client.Options, err error) {
	if flag.NArg() > 0 {
		return o, errors.New("it takes only flags: see -help")
	}
	for text := range strings.SplitSeq(to, ",") {
		addr, err := netip.ParseAddrPort(text)
		if err != nil {
			return o, fmt.Errorf("-to: cannot use %q: give an IP address and a port, such as 127.0.0.1:7400", text)
		}
		o.Addrs = append(o.Addrs, addr)
	}
	if keyFile != "" {
		o.Key, err = client.LoadKey(keyFile)
	}
	return o, err
}
