package faultproxy_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/txlock/txlock/tests/faultproxy"
)

func TestMoveRedirectsOnlyNewConnections(t *testing.T) {
	listen := func() net.Listener {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		return listener
	}
	oldUpstream, newUpstream := listen(), listen()
	proxy, err := faultproxy.Start(oldUpstream.Addr().String())
	require.NoError(t, err)
	defer proxy.Close()
	reach := func(upstream net.Listener) (client, server net.Conn) {
		client, err := net.Dial("tcp", proxy.Addr())
		require.NoError(t, err)
		server, err = upstream.Accept()
		require.NoError(t, err)
		t.Cleanup(func() {
			client.Close()
			server.Close()
		})
		return client, server
	}
	oldClient, oldServer := reach(oldUpstream)

	moved, err := proxy.Move(newUpstream.Addr().String())
	require.NoError(t, err)
	defer moved.Close()
	newClient, newServer := reach(newUpstream)
	relay(t, newClient, newServer, "new")
	relay(t, oldClient, oldServer, "old")
}
