package sample

import (
	"testing"

	"example.com/greeting"
)

func TestUsesADependency(t *testing.T) {
	if greeting.Text != "hello" {
		t.Fatal(greeting.Text)
	}
}
