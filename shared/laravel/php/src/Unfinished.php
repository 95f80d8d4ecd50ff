<?php

declare(strict_types=1);

namespace LambdaJobs;

use RuntimeException;

/** What failed() is given for a job that has expired or was cancelled. */
final class Unfinished extends RuntimeException
{
}
