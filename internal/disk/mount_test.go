package disk

import "testing"

func TestMountsAreAlikeOnlyIfTheyHaveTheSameFiles(t *testing.T) {
	const (
		nfs   = "1 9 0:51 / /data rw shared:3 - nfs4 store:/data rw\n"
		local = "1 9 8:1 / /data rw - ext4 /dev/sda1 rw\n"
		tmpfs = "1 9 0:60 / /data rw - tmpfs tmpfs rw\n"
	)
	for _, c := range []struct {
		name, here, there, host string
		alike                   bool
	}{
		{"one export on two nodes", nfs, "1 7 0:88 / /data ro - nfs4 store:/data ro\n", "node", true},
		{"another export", nfs, "1 9 0:51 / /data rw - nfs4 rack:/data rw\n", "node", false},
		{"the disks of two nodes", local, local, "node", false},
		{"a disk after a restart", local, "1 9 8:17 / /data rw - ext4 /dev/sdb1 rw\n", "login", true},
		{"another folder of a disk", local, "1 9 8:1 /other /data rw - ext4 /dev/sda1 rw\n", "login", false},
		{"another tmpfs", tmpfs, "1 9 0:61 / /data rw - tmpfs tmpfs rw\n", "login", false},
	} {
		here, there := parseMounts(c.here, "login")["1"], parseMounts(c.there, c.host)["1"]
		if here.ID == 0 || (here == there) != c.alike || here.InventsInodes {
			t.Errorf("%s: %v and %v", c.name, here, there)
		}
	}
	if !parseMounts("1 9 0:70 / /data rw - fuse.sshfs me@store: rw\n", "login")["1"].InventsInodes {
		t.Error("the inodes of sshfs are trusted")
	}
}

func FuzzMounts(f *testing.F) {
	f.Add("1 9 0:51 / /my\\040data rw shared:3 - nfs4 store:/data rw\n - \n")
	f.Fuzz(func(t *testing.T, text string) {
		for number, mount := range parseMounts(text, "host") {
			if mount.ID == 0 {
				t.Fatalf("mount %q has no ID", number)
			}
		}
	})
}
