// Package ntpserver is an NTP server for tests.
package ntpserver

import (
	"encoding/binary"
	"net"
	"time"
)

// Serve answers until conn is closed, with a time that is ahead by skew. Stratum 16 has no time.
func Serve(conn net.PacketConn, skew time.Duration, stratum byte) {
	const serverOfVersion4, secondsFrom1900 = 4<<3 | 4, 2208988800
	const referenceAt, originAt, receiveAt, transmitAt = 16, 24, 32, 40
	for request := make([]byte, 48); ; {
		_, client, err := conn.ReadFrom(request)
		if err != nil {
			return
		}
		now, reply := time.Now().Add(skew), make([]byte, 48)
		reply[0], reply[1] = serverOfVersion4, stratum
		copy(reply[originAt:], request[transmitAt:])
		for _, at := range []int{referenceAt, receiveAt, transmitAt} {
			binary.BigEndian.PutUint64(reply[at:], uint64(now.Unix()+secondsFrom1900)<<32|uint64(now.Nanosecond())<<32/1e9)
		}
		_, _ = conn.WriteTo(reply, client) // The client asks again.
	}
}
