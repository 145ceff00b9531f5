<?php

namespace BatonTests\Bridges\Jobs;

use Illuminate\Contracts\Queue\ShouldBeUnique;

final class UniqueJob extends Job implements ShouldBeUnique
{
}
