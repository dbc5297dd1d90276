class Sample {
    static int twice(int number) {
        return 2 * number;
    }
}
