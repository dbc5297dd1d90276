import static org.junit.Assert.assertEquals;

import org.junit.Test;

public class SampleTest {
    @Test
    public void usesADependency() {
        assertEquals(4, Sample.twice(2));
    }
}
