package otellock

import (
	"slices"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"

	"github.com/txlock/txlock"
)

const (
	callAttribute      = attribute.Key("txlock.call")
	modeAttribute      = attribute.Key("txlock.mode")
	namespaceAttribute = attribute.Key("txlock.namespace")
	outcomeAttribute   = attribute.Key("txlock.outcome")
	keyCountAttribute  = attribute.Key("txlock.key_count")
	keysAttribute      = attribute.Key("txlock.keys")
)

const (
	maxNames       = 10
	maxNamespaces  = 100
	otherNamespace = "_other"
)

// labelsOf returns the attributes of call that have few enough values for a metric.
func labelsOf(call txlock.Call) []attribute.KeyValue {
	labels := append(make([]attribute.KeyValue, 0, 4), callAttribute.String(call.Name), modeAttribute.String(call.Mode.String()))
	if len(call.Keys) == 0 {
		return labels
	}
	ns := call.Keys[0].Namespace()
	if ns != "" && !slices.ContainsFunc(call.Keys, func(k txlock.Key) bool { return k.Namespace() != ns }) {
		labels = append(labels, namespaceAttribute.String(namespaceLabel(ns)))
	}
	return labels
}

// namespaces has the label of each namespace that the process has reported.
var namespaces = struct {
	sync.Mutex
	labels map[txlock.Namespace]string
}{labels: make(map[txlock.Namespace]string)}

// namespaceLabel keeps the number of time series bounded, even if a program
// makes its namespaces from ids.
func namespaceLabel(ns txlock.Namespace) string {
	namespaces.Lock()
	defer namespaces.Unlock()
	if label, known := namespaces.labels[ns]; known {
		return label
	}
	if len(namespaces.labels) == maxNamespaces {
		return otherNamespace
	}
	// ns shares its memory with a key's whole name.
	name := strings.Clone(string(ns))
	label := text(name)
	namespaces.labels[txlock.Namespace(name)] = label
	return label
}

func namesOf(keys []txlock.Key) []string {
	names := make([]string, min(len(keys), maxNames))
	for i := range names {
		names[i] = text(keys[i].String())
	}
	return names
}

// text makes s valid UTF-8, without which OTLP refuses a whole batch.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
