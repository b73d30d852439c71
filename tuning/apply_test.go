package tuning

import (
	"maps"
	"testing"
)

func TestApplyTunesTheMachine(t *testing.T) {
	f := server(t)
	tuning := f.tuning(Config{}, "eth0")
	equal(t, "the command line", tuning.Cmdline(), "isolcpus=managed_irq,domain,3-4 nohz_full=3-4 rcu_nocbs=3-4 irqaffinity=0-2,5 "+
		"rcupdate.rcu_normal_after_boot=1 rcutree.nohz_full_patience_delay=1000 skew_tick=1 preempt=full "+
		"transparent_hugepage=never pcie_aspm.policy=performance")
	f.boot(tuning)
	want := f.files()
	equal(t, "drift before", Drifted(must(tuning.Check())), true)
	held := must(tuning.Apply())
	maps.Copy(want, map[string]string{
		latencyDevice: "\x01\x00\x00\x00",

		cpuDir + "cpu0/power/pm_qos_resume_latency_us":                           "1",
		cpuDir + "cpufreq/policy0/scaling_governor":                              "performance",
		cpuDir + "cpufreq/policy1/scaling_governor":                              "performance",
		cpuDir + "intel_uncore_frequency/package_00_die_00/min_freq_khz":         "2500000",
		cpuDir + "umwait_control/enable_c02":                                     "0",
		"/sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages": "16",

		"/sys/devices/virtual/workqueue/cpumask": "27",
		"/proc/sys/vm/stat_interval":             "10",
		"/proc/irq/default_smp_affinity":         "27",
		"/proc/irq/9/smp_affinity_list":          "0-2,5",
		"/proc/irq/30/smp_affinity_list":         "0-2,5",
		"/proc/irq/40/smp_affinity_list":         "5",
		driversDir + "eth0/queues":               "1",
		driversDir + "eth0/adaptive-rx":          "off",
		driversDir + "eth0/rx-usecs":             "0",
	})
	sameFiles(t, f.files(), want)
	if findings := must(tuning.Check()); Drifted(findings) {
		t.Errorf("drift after: %+v", findings)
	}
	equal(t, "held", states(tuning, "cpu-dma-latency"), "ok 1/1")
	f.ok(held.Close())
	equal(t, "released", states(tuning, "cpu-dma-latency"), "drift 1/")
}

func sameFiles(t *testing.T, got, want map[string]string) {
	t.Helper()
	equal(t, "files", len(got), len(want))
	for name := range want {
		equal(t, name, got[name], want[name])
	}
}
