package config

import "testing"

func TestWithAllow(t *testing.T) {
	for given, want := range map[string]string{
		"":                                "allow = [\"n\"]\n",
		"pids = 99 # allow = []":          "pids = 99 # allow = []\nallow = [\"n\"]\n",
		"allow=[]":                        `allow=["n"]`,
		"allow = ['a'] # [note]":          `allow = ["n", 'a'] # [note]`,
		`"allow" = "a"`:                   `"allow" = ["n", "a"]`,
		"allow = [\r\n  'a', # x\r\n]":    "allow = [\r\n  \"n\",\r\n  'a', # x\r\n]",
		"pids = 99\n[t]\nallow = ['a']\n": "pids = 99\nallow = [\"n\"]\n[t]\nallow = ['a']\n",
	} {
		if got := withAllow([]byte(given), "n"); string(got) != want {
			t.Errorf("%q becomes %q, want %q", given, got, want)
		}
	}
}
