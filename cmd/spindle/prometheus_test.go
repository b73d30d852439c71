package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/internal/testenv/manual"
)

// prometheusTool also looks where scripts/install-packages unpacks them.
func prometheusTool(t *testing.T, name string) string {
	cache, _ := os.UserCacheDir()
	if path, err := exec.LookPath(filepath.Join(cache, "spindle/prometheus/usr/bin", name)); err == nil {
		return path
	}
	return testenv.Tool(t, name)
}

func readDoc(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(testenv.Checkout(), "docs", "operating", name))
	must(t, err)
	return string(text)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), prometheusTool(t, "promtool"), args...)
	cmd.Dir, cmd.Stdin = filepath.Join(testenv.Checkout(), "docs/operating/monitoring"), strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	testenv.Slow(t)
	promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readDoc(t, "monitoring/alerts.yml"), -1) {
		if !strings.Contains(readDoc(t, "monitoring/alerts_test.yml"), "alertname: "+alert[1]+"\n") {
			t.Errorf("%s has no test", alert[1])
		}
	}
}

type prometheus struct {
	*testing.T
	addr string
}

// startPrometheus runs the manual's configuration, with other targets and at a quicker pace.
func startPrometheus(t *testing.T, dir string, targets ...string) prometheus {
	config := strings.NewReplacer("15s", "500ms", "node-a:7402, node-b:7402, node-w:7402", strings.Join(targets, ", ")).Replace(readDoc(t, "monitoring/prometheus.yml"))
	writeFile(t, dir, "alerts.yml", readDoc(t, "monitoring/alerts.yml"))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	var log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), prometheusTool(t, "prometheus"), "--config.file", writeFile(t, dir, "prometheus.yml", config),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", free.Addr().String())
	cmd.Stderr = &log
	must(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() { // The test's end kills it.
			t.Logf("prometheus printed:\n%s", &log)
		}
	})
	return prometheus{t, free.Addr().String()}
}

// numbers returns a query's values, without those that are NaN.
func (p prometheus) numbers(query string) (values []string) {
	response, err := http.PostForm("http://"+p.addr+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return nil // It is starting.
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.Number }
		}
	}
	body, _ := io.ReadAll(response.Body)
	if _ = json.Unmarshal(bytes.ReplaceAll(body, []byte(`"NaN"`), []byte("null")), &answer); response.StatusCode == http.StatusBadRequest {
		p.Fatalf("%s: %s", query, answer.Error)
	}
	for _, r := range answer.Data.Result {
		if r.Value[1] != "" {
			values = append(values, r.Value[1].String())
		}
	}
	return values
}

func (p prometheus) await(query string) {
	p.Helper()
	testenv.Await(p, "data from "+query, func() bool { return len(p.numbers(query)) > 0 })
}

// dashboardQueries fills in the variables as Grafana would.
func dashboardQueries(t *testing.T) (queries []string) {
	dashboard := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}](t, []byte(strings.NewReplacer("$cluster", "exchange", "$instance", ".*", "$__rate_interval", "1m").Replace(readDoc(t, "monitoring/dashboard.json"))))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(variable.Query, `$1 unless on ($2) vector(1)`))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func TestPrometheusHasDataForTheDashboardAndTheAlerts(t *testing.T) {
	const orders = 5000
	s := usualSite(t, "")
	lone := startNode(t, child.OnLoopback(program, "--data", filepath.Join(s.dir, "lone"), "--node-key", s.key("node-c")))
	byName := fmt.Sprint("localhost:", lone.Admin.Port())
	p := startPrometheus(t, filepath.Join(s.dir, "keys"), s.nodes["a"].Admin.String(), s.nodes["b"].Admin.String(), s.nodes["w"].Admin.String(), byName)
	s.awaitWell("a", "b", "w")
	p.await(`sum(up) == 4 and sum(spindle_ready) == 4`)
	s.load(orders, 10_000, "a", "b")()

	queries := dashboardQueries(t)
	for _, rule := range regexp.MustCompile(`expr: (.*)`).FindAllStringSubmatch(readDoc(t, "monitoring/alerts.yml"), -1) {
		queries = append(queries, regexp.MustCompile(`\b(spindle_\w+|up)\b(\{.*?\})?`).FindAllString(rule[1], -1)...)
	}
	if len(queries) < 40 {
		t.Fatalf("only these queries were found: %q", queries)
	}
	for _, query := range queries {
		p.await(query)
	}
	p.await(fmt.Sprintf(`spindle_latency_seconds_count{instance="%v"} >= %d <= %[2]d + 5`, s.nodes["a"].Admin, orders))
	p.await(fmt.Sprintf(`spindle_stage_latency_seconds_count{instance="%v",stage="journal"} >= %d`, s.nodes["b"].Admin, orders))

	s.nodes["a"].Kill()
	for _, alert := range []string{"NodeDown", "AtRisk", "PrimaryChanged", "Alarm"} {
		p.await(`ALERTS{alertname="Spindle` + alert + `"}`)
	}

	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: s.reader.ClientTLS()}}).Get("https://" + s.nodes["b"].Admin.String() + "/metrics")
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	promtool(t, string(text), "check", "metrics")
	metrics := manual.Read(t, "docs/reference/metrics.md").Source
	for _, family := range regexp.MustCompile(`# TYPE spindle_(\w+)`).FindAllStringSubmatch(string(text), -1) {
		if !strings.Contains(metrics, "`"+family[1]+"`") {
			t.Errorf("the manual lacks %s", family[1])
		}
	}
}
