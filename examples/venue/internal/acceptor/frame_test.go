package acceptor

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/quickfixgo/quickfix"
)

func sealed(body string) []byte {
	message := fmt.Appendf(nil, "%s%d\x01%s", begin, len(body), strings.ReplaceAll(body, "|", "\x01"))
	sum := 0
	for _, b := range message {
		sum += int(b)
	}
	return fmt.Appendf(message, "10=%03d\x01", sum%256)
}

func TestAFrameIsWholeOrRefused(t *testing.T) {
	good := sealed("35=0|34=2|58=|")
	for n := range good {
		if size, err := frame(good[:n]); size != 0 || err != nil {
			t.Errorf("%q: %d, %v", good[:n], size, err)
		}
	}
	if size, err := frame(append(good, begin...)); size != len(good) || err != nil {
		t.Errorf("%q: %d, %v", good, size, err)
	}
	for _, bad := range [][]byte{
		[]byte("GET /"), []byte("8=FIX.4.2"), []byte(begin + "8193\x01"), []byte(begin + "000000000"), []byte(begin + "-1\x01"),
		bytes.Replace(good, []byte("34=2"), []byte("34=3"), 1), sealed("34=2|35=0|"), sealed("35=0|34=|"), sealed("35=0|034=|"),
		sealed("35=0|212=99|213=x|"), sealed("35=A|108=0|"), sealed("35=0|34|"), sealed("35=0|10=000|"),
	} {
		if _, err := frame(bad); err == nil {
			t.Errorf("%q was not refused", bad)
		}
	}
}

// What the front lets through, quickfixgo can read without a panic, and as the same message.
func FuzzFrame(f *testing.F) {
	for _, body := range []string{"35=A|34=1|108=30|", "35=2|7=1|16=0|", "35=D|34=|", "35=0|212=9|213=|", "35=|"} {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, _ = frame([]byte(begin + body))
		message := sealed(body)
		size, err := frame(message)
		if err != nil {
			return
		}
		if size != len(message) {
			t.Fatalf("%q has %d bytes", message, size)
		}
		m := quickfix.NewMessage()
		if quickfix.ParseMessage(m, bytes.NewBuffer(message)) != nil {
			return
		}
		for _, number := range numbers {
			tag, _ := strconv.Atoi(number)
			_, _ = m.Header.GetInt(quickfix.Tag(tag))
			_, _ = m.Body.GetInt(quickfix.Tag(tag))
		}
		if kind, _ := m.MsgType(); kind != kindOf(message) {
			t.Fatalf("%q is a %q to quickfixgo", message, kind)
		}
	})
}
