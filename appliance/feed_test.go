package appliance_test

import (
	"errors"
	"testing"

	"github.com/spindle/spindle/netpath/client"
)

func TestAnEventThatIsNoLongerRetainedIsAnError(t *testing.T) {
	session := dial(t, start(t, onFreePorts(t), newTally).Status().Listen, 1)
	_, err := client.Call[sum](t.Context(), session, add{Events: 1<<20 + 1})
	must(t, err)
	if _, err := subscribe(t, session.Feed()).Next(t.Context()); !errors.Is(err, client.ErrTooOld) {
		t.Error(err)
	}
}
