package proc

import "testing"

func TestAVirtualCPUOfAnOldKernelIsNoIOWorker(t *testing.T) {
	for release, want := range map[string]bool{
		"3.10.0-1160.el7.x86_64": false, "4.18.0-553.el8_10.x86_64": false, "5.4.0-200-generic": false, "5.8.18": false,
		"5.10.0-33-cloud-amd64": true, "5.15.0": true, "6.1.0-rc1": true,
	} {
		if got := marksIOWorker(0x400050, release); got != want {
			t.Errorf("on %s the flag marks an io_uring thread: %v", release, got)
		}
		if marksIOWorker(0x400041, release) {
			t.Errorf("on %s a thread without the flag is io_uring's", release)
		}
	}
}
