package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the range that kernels give to outgoing connections,
// so no client takes a server's port while that server restarts.
const (
	firstPort = 15000
	portCount = 15000
)

// promised holds the ports given out, whose servers may not be listening yet.
var promised sync.Map

func freePort() (string, error) {
	var err error
	for range 100 {
		port := strconv.Itoa(firstPort + rand.IntN(portCount))
		if _, taken := promised.LoadOrStore(port, true); taken {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, probe.Close()
		}
	}
	return "", fmt.Errorf("no free loopback port: %w", err)
}
