package acceptor

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

const (
	maxBodyLength = 8192
	maxHeartBtInt = 3600

	begin       = "8=FIX.4.4\x019="
	trailerSize = len("10=000\x01")
	maxFrame    = len(begin) + maxLengthDigits + 1 + maxBodyLength + trailerSize

	maxLengthDigits = 8 // Some engines pad it with zeros.
)

// numbers are the fields that quickfixgo reads as such. It panics if one is empty.
var numbers = []string{"7", "16", "34", "36", "108", "789"}

// frame returns the size of the message at the start of data, or 0 if that is not whole yet.
func frame(data []byte) (size int, err error) {
	if n := min(len(data), len(begin)); string(data[:n]) != begin[:n] {
		return 0, errors.New("a message must start with 8=FIX.4.4 and BodyLength(9)")
	} else if n < len(begin) {
		return 0, nil
	}
	digits, rest, whole := bytes.Cut(data[len(begin):], []byte{1})
	if !whole && len(digits) <= maxLengthDigits {
		return 0, nil
	}
	length, err := strconv.ParseUint(string(digits), 10, 32)
	if err != nil || len(digits) > maxLengthDigits || length == 0 || length > maxBodyLength {
		return 0, fmt.Errorf("BodyLength(9) must be from 1 to %d", maxBodyLength)
	}
	if len(rest) < int(length)+trailerSize {
		return 0, nil
	}
	end := len(data) - len(rest) + int(length)
	var sum byte
	for _, b := range data[:end] {
		sum += b
	}
	if trailer := [trailerSize]byte{'1', '0', '=', '0' + sum/100, '0' + sum/10%10, '0' + sum%10, 1}; data[end-1] != 1 || [trailerSize]byte(data[end:]) != trailer {
		return 0, errors.New("BodyLength(9) or CheckSum(10) does not fit the message")
	}
	return end + trailerSize, checkFields(rest[:length-1])
}

func checkFields(body []byte) error {
	kind, rest, _ := bytes.Cut(body, []byte{1})
	if !bytes.HasPrefix(kind, []byte("35=")) {
		return errors.New("MsgType(35) must be the third field")
	}
	for field := range bytes.SplitSeq(rest, []byte{1}) {
		tag, value, found := bytes.Cut(field, []byte("="))
		switch {
		case !found || len(tag) == 0 || len(tag) > 9 || tag[0] == '0' || len(bytes.Trim(tag, "0123456789")) > 0:
			return errors.New("each field must be a number, = and a value without SOH")
		case slices.Contains([]string{"8", "9", "10", "35", "212"}, string(tag)): // The last is XmlDataLen, which quickfixgo trusts.
			return fmt.Errorf("field %s is not taken inside a message: leave it out", tag)
		case len(value) == 0 && slices.Contains(numbers, string(tag)):
			return fmt.Errorf("field %s has no value: give a number", tag)
		case string(tag) == "108":
			if seconds, err := strconv.ParseUint(string(value), 10, 32); err != nil || seconds < 1 || seconds > maxHeartBtInt {
				return fmt.Errorf("HeartBtInt(108) must be from 1 to %d", maxHeartBtInt)
			}
		}
	}
	return nil
}

// kindOf returns the MsgType of a well-formed message.
func kindOf(message []byte) string {
	_, rest, _ := bytes.Cut(message, []byte("\x0135="))
	kind, _, _ := bytes.Cut(rest, []byte{1})
	return string(kind)
}
