package page

import (
	"math"
	"strings"
	"testing"
)

func TestTargets(t *testing.T) {
	var targets Targets
	targets.AtLeast("a", 0.95, 0.95)
	targets.AtLeast("b", 0.55, 0.95)
	targets.AtMost("c", 1.1, 1.2)
	targets.AtMost("d", 1.1, 1)
	targets.AtMost("e", math.NaN(), 1)
	targets.AtLeast("f", math.Inf(1), 1)
	want := `| a | 0.95 | ≥ 0.95 | met |
| b | 0.55 | ≥ 0.95 | **missed** |
| c | 1.1 | ≤ 1.2 | met |
| d | 1.1 | ≤ 1 | **missed** |
| e | – | ≤ 1 | not measured |
| f | – | ≥ 1 | **missed** |

`
	if got := targets.Table(); !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s", got)
	}
}
