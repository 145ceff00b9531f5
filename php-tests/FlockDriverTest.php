<?php

namespace BatonTests;

final class FlockDriverTest extends Contract\DirectoryContract
{
}
