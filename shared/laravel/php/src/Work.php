<?php

declare(strict_types=1);

namespace LambdaJobs;

/** A job or a command. Each method gives the answer for lambda-jobs. */
interface Work
{
    /** @return array<string, int|string> */
    public function run(): array;

    /**
     * Its try was begun, or may have been, and did not end.
     *
     * @return array<string, int|string>
     */
    public function died(): array;

    /**
     * It has ended on the other side: it has `failed`, has `expired` or was `cancelled`.
     *
     * @return array<string, int|string>
     */
    public function end(string $how): array;
}
